-- Put before every script of the layers. docs/internals/layers.md says what each key holds.
-- `idle` is in milliseconds, and '0' for a layer without `load`.
local call = redis.call
-- The `master_replid`, the `run_id`, and 1 if the server was never promoted: see redis/replid.rs.
-- They end every call's arguments.
local SERVER, PROCESS, NEVER_PROMOTED = string.match(table.remove(ARGV), '^(%S*) (%S*) (%d)$')
local LOAD_MS, MAX_LATE, PAGE = 300000, 20000, 100
-- In microseconds: how long an Idempotency-Key counts, and how soon a refused row is retried once it changes.
local ONCE, RETRY_CHANGED = 600 * 1000000, 5 * 1000000
-- The origin may be unable to send a larger set or list, so it is kept until a load has replaced it.
local MAX_EXPIRING = 50000

-- tostring would keep only 14 digits.
local function digits(number)
  return string.format('%.0f', number)
end

local function micros()
  local time = call('TIME')
  return time[1] * 1000000 + time[2]
end

local function size(body)
  local counter = ({ set = 'SCARD', zset = 'ZCARD', string = 'BITCOUNT' })[call('TYPE', body).ok]
  return counter and call(counter, body) or 0
end

local function is_large(head, body)
  return tonumber(call('HGET', head, 'value') or 0) > MAX_EXPIRING and call('EXISTS', body) == 1
end

-- Whether what was written under this `master_replid` and `run_id` can't have gone back in time since.
-- A backup or a first replica changes only the replid.
local function is_this_server(server, process)
  return server == SERVER or (process == PROCESS and NEVER_PROMOTED == '1')
end

-- The value or the number of members, as text, the body's type, and whether the origin may have
-- flushed rows that it lacks. Nothing if it must be loaded.
local function held(head, body, idle, is_counter)
  local value, server, process, record, reload =
    unpack(call('HMGET', head, 'value', 'server', 'process', 'record', 'reload'))
  local form = is_counter and 'none' or call('TYPE', body).ok
  -- Redis may evict the head without the body or the reverse. Then the id counts as missing.
  local is_whole = value and (is_counter or value == '0' or form ~= 'none')
  if idle == '0' then
    return is_whole and value or digits(size(body)), form, true
  end
  if not is_whole then
    return
  end
  -- A key has no server if it was made while its layer had no `load`.
  if not server or (server ~= SERVER and is_this_server(server, process)) then
    server = SERVER
    call('HSET', head, 'server', SERVER, 'process', PROCESS)
  end
  -- After a restart or failover the value may be older than the origin's, so it is loaded again.
  local may_be_behind = server ~= SERVER
  if not may_be_behind or record or (reload and micros() < tonumber(reload)) then
    return value, form, may_be_behind
  end
end

-- Gives the keys a lifetime if a load could restore them, and otherwise takes it away.
local function retain(head, body, idle)
  local unflushed, record = unpack(call('HMGET', head, 'unflushed', 'record'))
  local must_stay = idle == '0' or unflushed or record or is_large(head, body)
  for _, key in ipairs({ head, body }) do
    if must_stay then
      call('PERSIST', key)
    else
      call('PEXPIRE', key, idle)
    end
  end
end

-- Extends the keys' lifetime once a tenth of it has passed, so that most reads write nothing.
local function note_read(head, body, idle)
  local left, full = call('PTTL', head), tonumber(idle)
  if left >= 0 and (left < full * 0.9 or left > full) then
    retain(head, body, idle)
  end
end

-- Marks a change to a counter or a set for the flush.
-- KEYS: head, body, changes, since, refused. ARGV: idle, 1 if the layer has `flush`.
local function note_change(mark, value)
  local head, body, changes, since, refused = unpack(KEYS)
  if ARGV[2] == '1' then
    local now = micros()
    local version = digits(math.max(now, (call('HGET', head, 'version') or 0) + 1))
    call('HSET', head, 'version', version)
    if call('HSET', changes, mark, version .. ' ' .. value) == 1 then
      call('HINCRBY', head, 'unflushed', 1)
    end
    -- A row that was set aside stays out of the batches until the origin has accepted it.
    if call('ZSCORE', refused, mark) then
      call('ZADD', refused, 'LT', digits(now + RETRY_CHANGED), mark)
    else
      call('ZADD', since, 'NX', digits(now), mark)
    end
  else
    call('HSET', head, 'record', 1)
  end
  retain(head, body, ARGV[1])
end

-- Keeps the outcome of a call with an Idempotency-Key. A key with a lifetime could be evicted.
local function remember(once, expiries, outcome)
  call('SET', once, outcome)
  call('ZADD', expiries, digits(micros() + ONCE), once)
end

-- When the origin first refused a row, and under which server and why it last did.
local function refusal_of(refusals, mark)
  return string.match(call('HGET', refusals, mark) or '', '^(%d+) (%S*) (.*)$')
end

-- The rows of one id that were set aside.
local function refused_marks(id, changes, refusals)
  local marks = {}
  for _, mark in ipairs(call('HKEYS', refusals)) do
    if string.match(mark, '^[^\n]*') == id and call('HGET', changes, mark) then
      marks[#marks + 1] = mark
    end
  end
  return marks
end

-- When a bucket was made, and whether it replaces a lost one.
-- `known` is the time that the caller first saw, or '0'.
local function birth_of(birth, known)
  local born, lost = unpack(call('HMGET', birth, 'born', 'lost'))
  if not born then
    born = digits(micros())
    call('HSET', birth, 'born', born)
  end
  if not lost and known ~= '0' and known ~= born then
    lost = call('HSET', birth, 'lost', 1)
  end
  return born, lost
end

-- A member as its sorted set has it: after the text that orders equal scores. A list without
-- `load` keeps that text in `ties`. In a copy it is the member's length, which every load repeats.
local function element_of(ties, member)
  return (ties and call('HGET', ties, member) or string.format('%03d', #member)) .. ':' .. member
end

-- A member's rank and score on two lines, or ''.
local function place_of(body, element)
  local rank = call('ZREVRANK', body, element)
  return rank and digits(rank + 1) .. '\n' .. call('ZSCORE', body, element) or ''
end

-- How many items come before the one that follows a cursor.
local function rank_after(body, score, element)
  if tonumber(call('ZSCORE', body, element)) == tonumber(score) then
    return call('ZREVRANK', body, element) + 1
  end
  -- That item is not there. A temporary member at its position gives the rank at once.
  local stand_in = element .. '\0'
  call('ZADD', body, score, stand_in)
  local rank = call('ZREVRANK', body, stand_in)
  call('ZREM', body, stand_in)
  return rank
end

-- A load under way may have read the database before this change, so it must apply it afterwards.
-- The score is '' for a removal. With too many changes, the load starts again.
local function tell_loader(load, late, member, score)
  if call('EXISTS', load) == 1 then
    call('HSET', late, member, score)
    call('PEXPIRE', late, LOAD_MS)
    if call('HLEN', late) > MAX_LATE then
      call('UNLINK', load, late)
    end
  end
end

