-- For each bucket, KEYS: changes, since. ARGV: how many rows to pick.
-- Each answer is the time, and for each row its version, value and mark. The rows stay marked.
local now, answers = digits(micros()), {}
for bucket, wanted in ipairs(ARGV) do
  local changes, since, rows = KEYS[2 * bucket - 1], KEYS[2 * bucket], {}
  for _, mark in ipairs(call('ZRANDMEMBER', since, wanted)) do
    local change = call('HGET', changes, mark)
    if change then
      rows[#rows + 1] = change .. ' ' .. mark
    else
      call('ZREM', since, mark)
    end
  end
  answers[bucket] = { now, rows }
end
return answers
