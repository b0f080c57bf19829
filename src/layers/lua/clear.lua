-- Unmarks the rows that the origin has confirmed, unless they have changed again.
-- For each row, KEYS: head, body, changes, since.
-- ARGV: idle, then for each row its mark, the version that was posted, and when that was read.
local function clear(head, body, changes, since, mark, version, taken)
  local current = string.match(call('HGET', changes, mark) or '', '%d+')
  if current ~= version then
    -- What is unflushed now is younger than what was posted.
    call('ZADD', since, 'XX', 'GT', taken, mark)
    return 0
  end
  call('HDEL', changes, mark)
  call('ZREM', since, mark)
  if call('HINCRBY', head, 'unflushed', -1) <= 0 then
    call('HDEL', head, 'unflushed')
    retain(head, body, ARGV[1])
  end
  return 1
end

local answers = {}
for row = 1, #KEYS / 4 do
  local head, body, changes, since = unpack(KEYS, 4 * row - 3, 4 * row)
  answers[row] = clear(head, body, changes, since, unpack(ARGV, 3 * row - 1, 3 * row + 1))
end
return answers
