-- Adds a piece of a load to its draft. The last piece puts the draft in place. Returns 0 if the
-- load has to start again.
-- KEYS: head, body, ties, load, late, draft.
-- ARGV: the token, the storage, idle, keep or 0, 1 for the first piece, 1 for the last, the words.
local head, body, ties, load, late, draft = unpack(KEYS)
local token, storage, idle, keep, is_first, is_last = unpack(ARGV, 1, 6)
local WORDS = 7

if call('GET', load) ~= token then
  return 0
end
-- The draft may have been evicted. And in a rolling deploy, a sidecar without `load` may have
-- made the key meanwhile.
local is_counter = storage == 'counter'
if (is_first == '0' and call('EXISTS', draft) == 0) or held(head, body, nil, is_counter) then
  call('UNLINK', load, late, draft)
  return 0
end

for at = WORDS, #ARGV, storage == 'list' and 2 or 1 do
  if storage == 'set' then
    call('SADD', draft, ARGV[at])
  elseif storage == 'bitmap' then
    call('SETBIT', draft, ARGV[at], 1)
  elseif storage == 'list' then
    call('ZADD', draft, ARGV[at], element_of(nil, ARGV[at + 1]))
  end
end
if is_last == '0' then
  call('PEXPIRE', draft, LOAD_MS)
  return 1
end

local changes = call('HGETALL', late)
for at = 1, #changes, 2 do
  local element, score = element_of(nil, changes[at]), changes[at + 1]
  if score == '' then
    call('ZREM', draft, element)
  else
    call('ZADD', draft, score, element)
  end
end
if keep ~= '0' then
  call('ZREMRANGEBYRANK', draft, 0, -keep - 1)
end

call('UNLINK', body, ties, load, late)
if call('EXISTS', draft) == 1 then
  call('RENAME', draft, body)
end
call('HSET', head, 'value', is_counter and ARGV[WORDS] or size(body), 'server', this_server())
call('HDEL', head, 'unflushed')
retain(head, body, idle)
return 1
