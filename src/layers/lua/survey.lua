-- For each bucket, KEYS: since, birth. ARGV: the birth that the caller knows.
-- Each answer is the number of unflushed rows, the oldest one's age, and the bucket's birth.
local now, answers = micros(), {}
for bucket, known in ipairs(ARGV) do
  local since, birth = KEYS[2 * bucket - 1], KEYS[2 * bucket]
  local rows = call('ZCARD', since)
  local oldest = rows > 0 and call('ZRANGE', since, 0, 0, 'WITHSCORES')[2] or now
  answers[bucket] = { rows, math.max(0, now - oldest), (birth_of(birth, known)) }
end
return answers
