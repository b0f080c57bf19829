-- Places a loader's token. Returns a verdict, the bucket's birth, and milliseconds to wait.
-- KEYS: head, body, ties, load, late, draft, birth.
-- ARGV: the storage, the token, its lifetime, how long loads are held after a loss, the known birth.
local head, body, _, load, late, draft, birth = unpack(KEYS)
local storage, token, lifetime, hold, known = unpack(ARGV)

local born, lost = '0', false
if hold ~= '0' then
  born, lost = birth_of(birth, known)
end
if held(head, body, nil, storage == 'counter') then
  return { 'present', born, 0 }
end
local wait = lost and math.ceil((born - micros()) / 1000 + hold) or 0
if wait > 0 then
  return { 'hold', born, wait }
end
if not call('SET', load, token, 'NX', 'PX', lifetime) then
  return { 'taken', born, 0 }
end
call('UNLINK', late, draft)
return { 'claimed', born, 0 }
