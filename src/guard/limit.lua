#!lua
-- Counts one request in its client's window.
-- Clients share a fixed number of hashes, so that a flood of new ones can't fill Redis.
--
-- KEYS[1]  a hash from client to "when its window ends:requests so far"
-- ARGV     client, the window in milliseconds, the most clients that the hash may hold
-- Returns  {requests so far, milliseconds left}, or nil if there is no room for the client
local clients, client = KEYS[1], ARGV[1]
local window, room = tonumber(ARGV[2]), tonumber(ARGV[3])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function open_window(value)
  local ends, used = string.match(value or '', '^(%d+):(%d+)$')
  if ends and tonumber(ends) > now then
    return tonumber(ends), tonumber(used)
  end
end

local value = redis.call('HGET', clients, client)
if not value then
  -- Each newcomer clears away a few of those who have left.
  local sample = redis.call('HRANDFIELD', clients, 4, 'WITHVALUES')
  for i = 1, #sample, 2 do
    if not open_window(sample[i + 1]) then
      redis.call('HDEL', clients, sample[i])
    end
  end
  if redis.call('HLEN', clients) >= room then
    return nil
  end
end

local ends, used = open_window(value)
ends, used = ends or now + window, (used or 0) + 1
redis.call('HSET', clients, client, string.format('%.0f:%.0f', ends, used))
if redis.call('PTTL', clients) < ends - now then
  redis.call('PEXPIRE', clients, string.format('%.0f', ends - now))
end
return { used, ends - now }
