#!lua flags=allow-oom
-- Opens every script of the log. It starts a new epoch if Redis may have lost anything.
-- KEYS: log, meta, roster, shapes. ARGV[1]: the epoch to use in that case.
local log, meta, roster, shapes = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local WINDOW_MS, LOG_LENGTH = 255, 50000

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local stamp = string.format('%.0f', now)
local replid = string.match(redis.call('INFO', 'replication'), 'master_replid:(%x+)')

local epoch, known_replid, began, shapes_version =
  unpack(redis.call('HMGET', meta, 'epoch', 'replid', 'began', 'shapes'))
if known_replid ~= replid or redis.call('EXISTS', log, roster, shapes) < 3 then
  epoch, began, shapes_version = ARGV[1], stamp, '0'
  redis.call('UNLINK', log, roster, shapes)
  redis.call('HSET', meta, 'epoch', epoch, 'replid', replid, 'began', began, 'shapes', shapes_version)
  -- Redis drops an empty key, and a missing key must mean a loss.
  redis.call('XADD', log, epoch .. '-1', 'e', '')
  redis.call('HSET', roster, '', '0 0')
  redis.call('HSET', shapes, '', '0 0')
end

local function seq_of(id)
  return tonumber(string.match(id, '%-(%d+)'))
end

local function append(event)
  return seq_of(redis.call('XADD', log, 'MAXLEN', '~', LOG_LENGTH, epoch .. '-*', 'e', event))
end

-- Calls visit(name, value) for each field of the roster or of the shapes that was renewed within
-- keep_ms, and deletes the others. Fields hold a value and the time of their renewal.
local function sweep(key, keep_ms, visit)
  local fields, deleted = redis.call('HGETALL', key), false
  for i = 1, #fields, 2 do
    if fields[i] ~= '' then
      local value, renewed = string.match(fields[i + 1], '(%d+) (%d+)')
      if now - tonumber(renewed) > keep_ms then
        redis.call('HDEL', key, fields[i])
        deleted = true
      else
        visit(fields[i], tonumber(value))
      end
    end
  end
  return deleted
end
