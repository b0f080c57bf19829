-- For each list, KEYS: head, body, ties, load, late, and once and expiries if there is an Idempotency-Key.
-- ARGV: idle, keep or 0, the member, the mode, the score or amount, and the number of keys for a list.
-- The mode is 'set', 'add', or 'try', which only says what 'add' would.
local idle, keep, member, mode, amount, stride = unpack(ARGV)
local MAX_SCORE, LAST_TIE = 2 ^ 53 - 1, 999999999999999
-- After `keep` was lowered, a long list shrinks by so many items a push.
local MAX_TRIM = 64

local function trim(body, ties)
  local count = call('ZCARD', body)
  local excess = keep == '0' and 0 or math.min(count - keep, MAX_TRIM)
  if excess <= 0 then
    return count
  end
  local dropped = call('ZPOPMIN', body, excess)
  for at = 1, #dropped, 2 do
    call('HDEL', ties, string.match(dropped[at], ':(.*)'))
  end
  return count - excess
end

-- In tens of microseconds, which fit a tie's 15 digits.
local now = idle == '0' and math.floor(micros() / 10)

-- Each new score gets a lower tie than all before, so the first to reach a score stays ahead.
-- Ties follow the clock, so that this also holds among lists that are merged.
local function put_in_record(head, body, ties, element, score)
  local arrival = math.max(now, (call('HGET', head, 'arrivals') or 0) + 1)
  local tie = digits(LAST_TIE - arrival)
  call('ZREM', body, element)
  call('ZADD', body, score, tie .. ':' .. member)
  call('HSET', ties, member, tie)
  if call('HSET', head, 'value', trim(body, ties), 'record', 1, 'arrivals', digits(arrival)) > 0 then
    retain(head, body, idle)
  end
end

-- Only reads extend a copy's lifetime, so that a list which is only pushed to expires.
local function put_in_copy(head, body, ties, element, score)
  call('ZADD', body, score, element)
  call('HSET', head, 'value', trim(body, ties))
  local left = call('PTTL', head)
  if left >= 0 then
    call('PEXPIRE', body, left, 'NX')
  end
end

local function push(head, body, ties, load, late, once, expiries)
  local earlier_amount, earlier_score = string.match(once and call('GET', once) or '', '(.+) (.+)')
  if earlier_amount then
    return earlier_amount == amount and earlier_score or 'reused'
  end
  if idle ~= '0' and not held(head, body, idle, false) then
    tell_loader(load, late, member, amount)
    -- A large copy is used again if its load fails, so it gets the item too.
    if not is_large(head, body) then
      return 'skipped'
    end
  end

  local element = element_of(ties, member)
  local old = tonumber(call('ZSCORE', body, element))
  local new = tonumber(amount) + (mode ~= 'set' and old or 0)
  if math.abs(new) > MAX_SCORE then
    return 'overflow'
  end
  local score = string.format('%.17g', new)
  if mode ~= 'try' and new ~= old then
    (idle == '0' and put_in_record or put_in_copy)(head, body, ties, element, score)
  end
  if mode ~= 'try' and once then
    remember(once, expiries, amount .. ' ' .. score)
  end
  return score
end

local answers = {}
for at = 1, #KEYS, tonumber(stride) do
  answers[#answers + 1] = push(unpack(KEYS, at, at + stride - 1))
end
return answers
