#!lua flags=allow-oom
-- KEYS: the waiting purges by id, and the ids of those that were run or cancelled.
-- ARGV: the version that the caller knows, a new one, how many ids have ended, those, then pairs
-- of an id and its record.
-- Returns the version and, unless the caller is up to date, the ids of both kinds.
local waiting, ended = KEYS[1], KEYS[2]
local VERSION, ENDED_KEPT, ENDED_KEPT_S = '', 2000, 86400

local last_ended = 3 + ARGV[3]
if last_ended > 3 then
  local now = redis.call('TIME')[1]
  for i = 4, last_ended do
    redis.call('HDEL', waiting, ARGV[i])
    redis.call('ZADD', ended, now, ARGV[i])
  end
  redis.call('ZREMRANGEBYRANK', ended, 0, -ENDED_KEPT - 1)
  redis.call('EXPIRE', ended, ENDED_KEPT_S)
end
for i = last_ended + 1, #ARGV, 2 do
  if not redis.call('ZSCORE', ended, ARGV[i]) then
    redis.call('HSET', waiting, ARGV[i], ARGV[i + 1])
  end
end
if #ARGV > 3 then
  redis.call('HSET', waiting, VERSION, ARGV[2])
  if redis.call('HLEN', waiting) == 1 then
    redis.call('UNLINK', waiting)
  end
end

local version = redis.call('HGET', waiting, VERSION) or ''
if version == ARGV[1] and #ARGV == 3 then
  return { version, false, false }
end
return { version, redis.call('HKEYS', waiting), redis.call('ZRANGE', ended, 0, -1) }
