-- What Redis remembers besides messages and presence: keys, the outbox's operations, values and rates.
-- hub/stores.py and rates.py are the same for the hub.

-- Keys. Past their limit, the bucket with the most keys loses its oldest.

local UPGRADED = 'upgraded'  -- the bucket of the keys from layout 1, whose rooms are unknown

local KEYS_HASH = key('keys')

-- When a key was stored, from its value in that hash.
local function time_of(value) return tonumber(value and value:match('%d+') or 0) end

-- Add keys, all from one time, to the end of a bucket's queue.
local function queue_keys(bucket, digests, time)
  local length = call('RPUSH', key('key_queue', bucket), unpack(digests))
  if length < 64 or length % 16 < #digests then rank(key('key_counts'), bucket, length) end  -- ranking is costly
  if length == #digests then call('ZADD', key('key_queues_due'), time + KEY_LIFE, bucket) end
end

-- Whether a key that was stored in the last `age` milliseconds may be gone.
local function may_have_forgotten_key(bucket, age)
  local own, upgraded = unpack(call('ZMSCORE', key('key_evicted_at'), bucket, UPGRADED))
  return age >= KEY_LIFE or math.max(own or 0, upgraded or 0) >= now - age
end

-- Drops a bucket's oldest keys, and returns when the newest of them had been stored. That need not be the last
-- one, since a key that has expired can be used again before its first use has left the queue.
local function drop_keys(bucket, count)
  local digests, newest = call('LPOP', key('key_queue', bucket), count) or {''}, ''
  for _, value in ipairs(call('HMGET', KEYS_HASH, unpack(digests))) do
    if value and value > newest then newest = value end
  end
  call('HDEL', KEYS_HASH, unpack(digests))
  rank(key('key_counts'), bucket, call('LLEN', key('key_queue', bucket)))
  return time_of(newest)
end

local function shrink_keys(limit)
  for _ = 1, SWEEP_LIMIT do
    if call('HLEN', KEYS_HASH) <= limit then return end
    local bucket, length = largest(key('key_counts'))
    if not bucket then return end
    call('ZADD', key('key_evicted_at'), 'GT', drop_keys(bucket, eviction_count(length)), bucket)
  end
end

local function expire_keys()
  local budget = SWEEP_LIMIT
  for _, bucket in ipairs(due('key_queues_due')) do
    local count, expiry = -1, nil
    repeat
      count = count + 1
      local digest = call('LINDEX', key('key_queue', bucket), count)
      expiry = digest and time_of(call('HGET', KEYS_HASH, digest)) + KEY_LIFE
    until not expiry or expiry > now or count == budget
    if count > 0 then drop_keys(bucket, count) end
    if expiry then call('ZADD', key('key_queues_due'), expiry, bucket) else call('ZREM', key('key_queues_due'), bucket) end
    budget = budget - count
    if budget == 0 then return end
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
