-- Finds which of some members a list has at or before a cursor.
-- For each list, KEYS: head, body, ties. ARGV: the members as lines, the cursor's score, then each
-- list's idle and cursor element.
-- Each answer is those members as lines, or nil for a list that must be loaded.
local members, score = unpack(ARGV, 1, 2)

local function passed(head, body, ties, idle, element)
  if not held(head, body, idle, false) then
    return false
  end
  local count, found = rank_after(body, score, element), {}
  for member in string.gmatch(members, '[^\n]+') do
    if (call('ZREVRANK', body, element_of(ties, member)) or count) < count then
      found[#found + 1] = member
    end
  end
  return table.concat(found, '\n')
end

local answers = {}
for index = 1, #KEYS / 3 do
  local head, body, ties = unpack(KEYS, 3 * index - 2, 3 * index)
  answers[index] = passed(head, body, ties, unpack(ARGV, 2 * index + 1, 2 * index + 2))
end
return answers
