-- Returns a key's entry if the caller hasn't seen it, and otherwise tries for the fill lease.
-- KEYS: entry, lease. ARGV: the leading bytes of the entry seen, their length, token, lease time.
local id = redis.pcall('GETRANGE', KEYS[1], 0, ARGV[2] - 1)
if type(id) == 'string' and id ~= '' and id ~= ARGV[1] then
  return { 'entry', redis.call('GET', KEYS[1]) }
end
local holder = redis.call('SET', KEYS[2], ARGV[3], 'NX', 'GET', 'PX', ARGV[4])
if not holder then
  return { 'leased', '' }
end
return { holder == 'open' and 'open' or 'busy', '' }
