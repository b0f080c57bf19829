-- Returns a key's entry if the caller hasn't seen it, and otherwise tries for the fill lease.
-- KEYS: entry, lease. ARGV: the leading bytes of the entry seen, their length, token, lease time,
-- and the age at which another's lease counts as stuck and is taken over.
-- Returns nil if the caller has the lease.
local id = redis.pcall('GETRANGE', KEYS[1], 0, ARGV[2] - 1)
if type(id) == 'string' and id ~= '' and id ~= ARGV[1] then
  return { 'entry', redis.call('GET', KEYS[1]) }
end
local holder = redis.call('SET', KEYS[2], ARGV[3], 'NX', 'GET', 'PX', ARGV[4])
if holder == 'open' then
  return { 'open', '' }
elseif holder then
  if ARGV[4] - redis.call('PTTL', KEYS[2]) <= tonumber(ARGV[5]) then
    return { 'busy', holder }
  end
  redis.call('SET', KEYS[2], ARGV[3], 'PX', ARGV[4])
end
return false
