-- Ends a fill: stores its entry, if there is one, and gives up the lease.
-- Where nothing is stored the lease says 'open' for a second, so that waiters fetch side by side.
-- KEYS: entry, lease. ARGV: token, entry, milliseconds to keep it, 1 if it may only replace another,
-- 1 to delete the earlier entry, 1 to free the lease and never open it.
-- Returns whether the key has changed, and the size and lifetime of what it replaced; or nil, which
-- is quicker to read, if it stored a new key.
local old_size, old_life, stored = redis.pcall('STRLEN', KEYS[1]), redis.call('PTTL', KEYS[1]), 0
if type(old_size) ~= 'number' then
  old_size = 0
end
local dropped = ARGV[5] == '1' and redis.call('UNLINK', KEYS[1]) or 0
-- A full Redis refuses the entry, and the lease must go all the same.
if ARGV[2] ~= '' and (ARGV[4] == '0' or old_size > 0) and redis.pcall('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]).ok then
  stored = 1
end
local holder = redis.call('GET', KEYS[2])
if holder == ARGV[1] or (stored == 1 and holder == 'open') then
  redis.call('DEL', KEYS[2])
  if stored == 0 and ARGV[6] == '0' then
    redis.call('SET', KEYS[2], 'open', 'PX', 1000)
  end
end
if stored == 1 and dropped == 0 and old_size == 0 then
  return false
end
return { stored + dropped, old_size, math.max(old_life, 0) }
