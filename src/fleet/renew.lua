#!lua flags=allow-oom
-- KEYS[1]: a lease. ARGV: its owner's token, and milliseconds to keep it; 0 releases it.
if redis.call('GET', KEYS[1]) == ARGV[1] then
  return redis.call('PEXPIRE', KEYS[1], ARGV[2])
end
return 0
