-- Reports a sidecar's position and then reads the log, in one step, so that no writer can
-- overlook a sidecar that believes itself up to date.
-- ARGV[2..]: sidecar, epoch, seq, batch size, version of the shapes, 1 to count the sidecars,
-- then for each shape to renew: the shape, and the event that purges it.
local SHAPE_KEPT_MS = 60000
local same_epoch = ARGV[3] == epoch
local seq = same_epoch and ARGV[4] or '0'
redis.call('HSET', roster, ARGV[2], seq .. ' ' .. stamp)

local live = 0
if ARGV[7] == '1' then
  sweep(roster, WINDOW_MS, function() live = live + 1 end)
end

-- Writers skip what nobody caches, and learn of a new shape within one window.
-- Until then its sidecar must hold back, and older entries of that shape can't be trusted.
local hold, changed = 0, false
for i = 8, #ARGV, 2 do
  local since = string.match(redis.call('HGET', shapes, ARGV[i]) or '', '%d+')
  if not since then
    since, changed = stamp, true
    append(ARGV[i + 1])
  end
  redis.call('HSET', shapes, ARGV[i], since .. ' ' .. stamp)
  hold = math.max(hold, math.min(WINDOW_MS, tonumber(since) + WINDOW_MS - now))
end
if (#ARGV >= 8 and sweep(shapes, SHAPE_KEPT_MS, function() end)) or changed then
  shapes_version = tostring(redis.call('HINCRBY', meta, 'shapes', 1))
end
local watched = false
if not same_epoch or ARGV[6] ~= shapes_version then
  watched = redis.call('HKEYS', shapes)
end

local records = redis.call('XRANGE', log, '(' .. epoch .. '-' .. seq, '+', 'COUNT', ARGV[5])
local first, events = tonumber(seq) + 1, {}
for i, record in ipairs(records) do
  events[i] = record[2][2]
end
if #records > 0 then
  first = seq_of(records[1][1])
end
return { epoch, first, events, live, hold, shapes_version, watched }
