-- KEYS: as for note_change, then the key of the call's Idempotency-Key if it has one.
-- ARGV: as for note_change, then the id and the amount. Values stay text: Lua's numbers have 53 bits.
local head, body, once = KEYS[1], KEYS[2], KEYS[5]
local idle, id, by = ARGV[1], ARGV[3], ARGV[4]

local earlier_by, earlier_value = string.match(once and call('GET', once) or '', '(.+) (.+)')
if earlier_by then
  return { earlier_by == by and 'repeated' or 'reused', earlier_value }
end
if not held(head, body, idle, true) then
  return { 'missing', 0 }
end
local added = redis.pcall('HINCRBY', head, 'value', by)
if type(added) == 'table' then
  return string.find(added.err, 'overflow') and { 'overflow', 0 } or added
end

local value = call('HGET', head, 'value')
note_change(id, value)
if once then
  call('SET', once, by .. ' ' .. value, 'PX', ONCE_MS)
end
return { 'changed', value }
