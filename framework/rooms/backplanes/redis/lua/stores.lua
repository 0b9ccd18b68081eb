-- What Redis remembers besides messages and presence: keys, the outbox's operations, values and rates.
-- hub/stores.py and rates.py are the same for the hub.

-- Keys. Past their limit, the bucket with the most keys loses its oldest.

local UPGRADED = 'upgraded'  -- the bucket of the keys from layout 1, whose rooms are unknown

local function find_key(digest)
  local epoch, number, time = (call('HGET', key('keys'), digest) or ''):match('(%x+) (%d+) (%d+)')
  if epoch and time + KEY_LIFE > now then return {epoch, tonumber(number)} end
end

local function store_key(bucket, digest, epoch, number, time)
  call('HSET', key('keys'), digest, epoch .. ' ' .. whole(number) .. ' ' .. whole(time))
  local length = call('RPUSH', key('key_queue', bucket), whole(time) .. ' ' .. digest)
  call('ZADD', key('key_counts'), length, bucket)
  if length == 1 then call('ZADD', key('key_queues_due'), time + KEY_LIFE, bucket) end
end

-- Whether a key that was stored in the last `age` milliseconds may be gone.
local function may_have_forgotten_key(bucket, age)
  local own, upgraded = unpack(call('HMGET', key('key_evicted_at'), bucket, UPGRADED))
  return age >= KEY_LIFE or math.max(own or 0, upgraded or 0) >= now - age
end

-- Returns when the key had been stored.
local function drop_oldest_key(bucket)
  local time, digest = (call('LPOP', key('key_queue', bucket)) or '0 '):match('^(%d+) (.*)$')
  -- A key that has expired can be used again before its first use is dropped from the queue.
  if (call('HGET', key('keys'), digest) or ''):match('%d+$') == time then call('HDEL', key('keys'), digest) end
  charge(key('key_counts'), bucket, -1)
  return time
end

local function shrink_keys(limit)
  for _ = 1, math.min(call('HLEN', key('keys')) - limit, SWEEP_LIMIT) do
    local bucket = largest(key('key_counts'))
    if bucket then call('HSET', key('key_evicted_at'), bucket, drop_oldest_key(bucket)) end
  end
end

local function expire_keys()
  local budget = SWEEP_LIMIT
  for _, bucket in ipairs(due('key_queues_due')) do
    local oldest = call('LINDEX', key('key_queue', bucket), 0)
    while oldest and oldest:match('%d+') + KEY_LIFE <= now do
      if budget == 0 then return end
      budget = budget - 1
      drop_oldest_key(bucket)
      oldest = call('LINDEX', key('key_queue', bucket), 0)
    end
    if oldest then
      call('ZADD', key('key_queues_due'), oldest:match('%d+') + KEY_LIFE, bucket)
    else
      call('ZREM', key('key_queues_due'), bucket)
    end
  end
end

-- The outbox's operations

-- Whether the digest `once` has been seen before. From now on, it has.
local function is_repeat(once)
  if once == '' then return false end
  if call('ZADD', key('operations'), 'NX', now, once) == 0 then return true end
  call('ZREMRANGEBYRANK', key('operations'), 0, -MAX_ONCE - 1)
  return false
end

-- Values. Past their size, the room with the most loses the value that was used longest ago.

local function charge_values(name, change)
  charge(key('value_sizes'), name, change)
  return call('INCRBY', key('values_size'), change)
end

-- Deletes a value, and returns it.
local function take_value(name, field)
  local value = call('HGET', key('values', name), field)
  call('ZREM', key('values_used', name), field)
  if value then
    call('HDEL', key('values', name), field)
    charge_values(name, -(#field + #value + VALUE_OVERHEAD))
  end
  return value
end

local function clear_values(name)
  local size = call('ZSCORE', key('value_sizes'), name)
  if size then
    charge_values(name, -size)
    call('UNLINK', key('values', name), key('values_used', name))
  end
end

local function store_value(name, field, value, max_size)
  call('HSET', key('values', name), field, value)
  call('ZADD', key('values_used', name), clock[1] * 1000000 + clock[2], field)
  charge_values(name, #field + #value + VALUE_OVERHEAD)
  for _ = 1, SWEEP_LIMIT do
    local victim = tonumber(call('GET', key('values_size'))) > max_size and largest(key('value_sizes'))
    if not victim then return end
    local oldest = call('ZRANGE', key('values_used', victim), 0, 0)[1]
    if oldest then take_value(victim, oldest) else clear_values(victim) end
  end
end

-- Rates

-- Returns 0 if the call is counted, or else how long to wait, or -1 if there is no space for a new counter.
-- A window is a list with two numbers for each batch of calls: when it expires, and how many calls it has.
function operations.count_call(counter, calls, period)
  local packed, window, used = call('HGET', key('rates'), counter), {}, 0
  if not packed and call('HLEN', key('rates')) >= MAX_RATE_COUNTERS then return -1 end
  local before = packed and cmsgpack.unpack(packed) or {}
  for index = 1, #before, 2 do
    if before[index] > now then
      window[#window + 1] = before[index]
      window[#window + 1] = before[index + 1]
      used = used + before[index + 1]
    end
  end
  if used >= tonumber(calls) then return window[1] - now end
  local last = #window
  if last > 0 and window[last] < math.floor(calls / RATE_BATCHES) then
    window[last - 1], window[last] = now + period, window[last] + 1
  else
    window[last + 1], window[last + 2] = now + period, 1
  end
  call('HSET', key('rates'), counter, cmsgpack.pack(window))
  call('ZADD', key('rates_due'), now + period, counter)
  return 0
end

local function expire_rates()
  for _, counter in ipairs(due('rates_due')) do
    call('HDEL', key('rates'), counter)
    call('ZREM', key('rates_due'), counter)
  end
end
