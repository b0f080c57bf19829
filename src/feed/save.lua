#!lua flags=allow-oom
-- KEYS[1]: the checkpoint, a hash.
-- ARGV: the follower's token, 'claim', 'reset' or 'save', seconds to keep it, then fields and values.
-- Returns 0 for a save after another follower's claim, or after the hash was lost.
if ARGV[2] == 'save' and redis.call('HGET', KEYS[1], 'follower') ~= ARGV[1] then
  return 0
elseif ARGV[2] == 'reset' then
  redis.call('DEL', KEYS[1])
end
redis.call('HSET', KEYS[1], 'follower', ARGV[1])
for i = 4, #ARGV, 2 do
  redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1])
end
redis.call('EXPIRE', KEYS[1], ARGV[3])
return 1
