-- Places a loader's token. Returns a verdict, the bucket's birth, and milliseconds to wait.
-- KEYS: head, body, ties, load, late, draft, birth, since.
-- ARGV: the storage, the token, its lifetime, how long loads are held after a loss or 0 if the
-- layer has no `flush`, and the birth that the caller knows.
local head, body, _, load, late, draft, birth, since = unpack(KEYS)
local storage, token, lifetime, hold, known = unpack(ARGV)

local born, lost = '0', false
local is_unflushed = call('HGET', head, 'unflushed') and call('EXISTS', since) == 1
if hold ~= '0' then
  born, lost = birth_of(birth, known)
elseif is_unflushed then
  call('HSET', head, 'record', 1)
end
if held(head, body, nil, storage == 'counter') then
  return { 'present', born, 0 }
end
-- By their versions, the origin can tell whether these changes are newer than what it has.
if is_unflushed and hold ~= '0' then
  return { 'unflushed', born, 0 }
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
