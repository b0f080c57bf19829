-- For each query, KEYS: head, body, ties. ARGV: the question, idle, and a member or a range.
-- Each answer is lines of text, or nil for what must be loaded.

local function items(body, range)
  local limit, score, element = string.match(range, '^(%d+) ?([^ ]*) ?(.*)$')
  local first = score == '' and 0 or rank_after(body, score, element)
  return table.concat(call('ZRANGE', body, first, first + limit - 1, 'REV', 'WITHSCORES'), '\n')
end

local function answer(head, body, ties, question, idle, detail)
  local value, form = held(head, body, idle, question == 'value')
  if not value then
    return false
  end
  note_read(head, body, idle)

  if question == 'bit' or question == 'flag' then
    local present = form == 'set' and call('SISMEMBER', body, detail)
      or form == 'string' and question == 'bit' and call('GETBIT', body, detail)
    return (present == 1 and '1\n' or '0\n') .. value
  elseif question == 'place' then
    return place_of(body, element_of(ties, detail))
  elseif question == 'items' then
    return items(body, detail)
  end
  return value
end

local answers = {}
for at = 1, #KEYS, 3 do
  answers[#answers + 1] = answer(KEYS[at], KEYS[at + 1], KEYS[at + 2], unpack(ARGV, at, at + 2))
end
return answers
