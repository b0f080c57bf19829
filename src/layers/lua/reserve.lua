-- Reserves a segment of a sequence. sequence.rs says why no id is reserved twice.
-- KEYS: head. ARGV: how many ids, the highest id that the caller has reserved, and the
-- `master_replid` of the server that gave it.
-- Returns the first id or 0, how many microseconds to wait if it is 0, and this server's replid.
local head, count, known, known_from = KEYS[1], tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3]
-- How far the floor lies below the ceiling. It must be well above the largest segment, or frequent
-- small reservations would keep a large one waiting.
local BURST = 250000

local now = micros()
local last, began, server, process = unpack(call('HMGET', head, 'last', 'began', 'server', 'process'))
last, began = tonumber(last), tonumber(began)
local may_have_lost_ids = not (last and began and is_this_server(server, process))
  or (known > last and known_from == SERVER)
last = math.max(last or 0, known)
if may_have_lost_ids then
  last = math.max(last, now)
  began = last
end

-- Where INFO tells nothing, a failover doesn't begin a new run, so a lag would protect nothing.
local micros_per_id = SERVER == '' and 1 or 2
local ceiling = began + math.floor((now - began) / micros_per_id)
last = math.max(last, ceiling - BURST)
local first, wait = last + 1, (last + count - ceiling) * micros_per_id
if wait > 0 then
  first = 0
else
  last, wait = last + count, 0
end
call('HSET', head, 'last', digits(last), 'began', digits(began), 'server', SERVER, 'process', PROCESS)
return { digits(first), digits(wait), SERVER }
