-- Finds which of some members a list has at or before a cursor.
-- For each list, KEYS: head, body, ties. ARGV: the members as lines, the cursor's score and element,
-- then each list's idle.
-- Each answer is those members as lines, or nil for a list that must be loaded.
local members, score, element = unpack(ARGV, 1, 3)

local function passed(head, body, ties, idle)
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
  answers[index] = passed(KEYS[3 * index - 2], KEYS[3 * index - 1], KEYS[3 * index], ARGV[3 + index])
end
return answers
