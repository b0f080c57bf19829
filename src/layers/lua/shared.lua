-- Opens every script of the layers. docs/live-layers.md says what each key holds.
-- `idle` is in milliseconds, and '0' for a layer without `load`.
local call = redis.call
local ONCE_MS, LOAD_MS, MAX_LATE = 600000, 300000, 1000
-- A larger set or list may not fit into the answer of a load, so it is never given up.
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

-- Changes with each restart and failover.
local replid
local function this_server()
  replid = replid or string.match(call('INFO', 'replication'), 'master_replid:(%x+)')
  return replid
end

-- The value or the number of members, as text, and the body's type. Nothing if it must be loaded.
local function held(head, body, idle, is_counter)
  local value, server, record = unpack(call('HMGET', head, 'value', 'server', 'record'))
  local form = is_counter and 'none' or call('TYPE', body).ok
  -- A head and its body are evicted one by one, and either is worthless without the other.
  local is_whole = value and (is_counter or value == '0' or form ~= 'none')
  if idle == '0' then
    return is_whole and value or digits(size(body)), form
  end
  -- A snapshot or a replica may be behind the origin. Counting on from there would undo flushes.
  local is_trusted = not server or record or server == this_server()
  if is_whole and (is_trusted or (not is_counter and tonumber(value) > MAX_EXPIRING)) then
    return value, form
  end
end

-- Lets the keys expire if, and only if, the origin can give them back.
local function retain(head, body, idle)
  local value, unflushed, record = unpack(call('HMGET', head, 'value', 'unflushed', 'record'))
  local is_large = tonumber(value or 0) > MAX_EXPIRING and call('EXISTS', body) == 1
  for _, key in ipairs({ head, body }) do
    if idle == '0' or unflushed or record or is_large then
      call('PERSIST', key)
    else
      call('PEXPIRE', key, idle)
    end
  end
end

-- Marks a change to a counter or a set for the flush.
-- KEYS: head, body, changes, since. ARGV: idle, 1 if the layer has `flush`.
local function note_change(mark, value)
  local head, body, changes, since = unpack(KEYS)
  if ARGV[2] == '1' then
    local now = micros()
    local version = digits(math.max(now, (call('HGET', head, 'version') or 0) + 1))
    call('HSET', head, 'version', version)
    if call('HSET', changes, mark, version .. ' ' .. value) == 1 then
      call('HINCRBY', head, 'unflushed', 1)
    end
    call('ZADD', since, 'NX', digits(now), mark)
  else
    call('HSET', head, 'record', 1)
  end
  retain(head, body, ARGV[1])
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

