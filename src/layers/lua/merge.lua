-- Reads enough of each list to hold the next `wanted` members of their union. merge.rs merges them.
-- For each list, KEYS: head, body, ties. ARGV: wanted, how many elements up to the cursor a list may
-- report on average, the cursor's score or an empty word, then each list's idle and cursor element.
-- Each answer is nil for a list that must be loaded, or else: 1 if more items may follow; the items,
-- as lines of element and score; and the elements up to the cursor, or nil if there are too many.
local wanted, score = tonumber(ARGV[1]), ARGV[3]
local MAX_PASSED, cursor_score = 1000, tonumber(score)
-- How many more elements up to the cursor this call may read.
local allowance = ARGV[2] * #KEYS / 3
local share = math.ceil(wanted / (#KEYS / 3))

-- Redis would format a number as a double, which costs more than a short read.
local texts = setmetatable({}, { __index = function(known, number)
  known[number] = string.format('%d', number)
  return known[number]
end })

local function items(body, first, count)
  return call('ZRANGE', body, texts[first], texts[first + count - 1], 'REV', 'WITHSCORES')
end

-- The rank of the first item after the cursor, a share of items from there, and the elements before it.
local function from_cursor(body, element)
  if not cursor_score then
    return 0, items(body, 0, share), ''
  end
  local most = math.min(MAX_PASSED, allowance)
  local passed = call('ZRANGE', body, '+inf', '(' .. score, 'BYSCORE', 'REV', 'LIMIT', '0', texts[most + 1])
  local first = #passed
  local words = items(body, first, share)
  if words[2] and tonumber(words[2]) >= cursor_score then
    first = rank_after(body, score, element)
    words = items(body, first, share)
    if first > #passed and first <= most then
      passed = call('ZRANGE', body, '0', texts[first - 1], 'REV')
    end
  end
  allowance = math.max(allowance - #passed, 0)
  return first, words, first <= most and table.concat(passed, '\n')
end

local scores, seen = {}, {}

-- Reads a list's share, and notes the scores of members that no other list has shown yet.
local function open(head, body, idle, element)
  -- Whether the body is there too needs a look only if it gives no items.
  if idle ~= '0' and not held(head, body, idle, true) then
    return false
  end
  local first, words, passed = from_cursor(body, element)
  if #words == 0 and not held(head, body, idle, false) then
    return false
  end
  note_read(head, body, idle)
  for at = 1, #words, 2 do
    local member = string.match(words[at], ':.*')
    if not seen[member] then
      seen[member], scores[#scores + 1] = true, tonumber(words[at + 1])
    end
  end
  return { body = body, first = first, words = words, passed = passed }
end

-- Reads on while the list is at or above `reached`, where its next item might belong on the page.
local function answer(list, reached)
  local words, asked = list.words, share
  while #words == 2 * asked and asked < wanted and tonumber(words[#words]) >= reached do
    local count = math.min(2 * asked, wanted - asked)
    for _, word in ipairs(items(list.body, list.first + asked, count)) do
      words[#words + 1] = word
    end
    asked = asked + count
  end
  return { #words == 2 * asked and 1 or 0, table.concat(words, '\n'), list.passed }
end

local lists = {}
for index = 1, #KEYS / 3 do
  lists[index] = open(KEYS[3 * index - 2], KEYS[3 * index - 1], unpack(ARGV, 2 * index + 2, 2 * index + 3))
end
-- A score that `wanted` members are known to reach.
table.sort(scores)
local reached = scores[#scores - wanted + 1] or -math.huge
for index, list in ipairs(lists) do
  lists[index] = list and answer(list, reached)
end
return lists
