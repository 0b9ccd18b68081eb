-- The record of jobs. framework/jobs/store.py explains each operation; hub/jobs.py is the same for the hub.
--
--   jobs              hash: `size` and `finished_size`, the bytes of all jobs and of those that have finished;
--                     `clock`, the clock of leases; and `last_beat`
--   job:ID            hash: the fields that `load_job` reads, with `arguments` and `error`
--   job_items:ID      its items, as lines of JSON
--   latest_jobs       hash: room -> id
--   job_keys          sorted set: the keys of recent starts, by when they expire
--   job_leases        sorted set: owners, by when their lease ends on the clock of leases
--   jobs_of:OWNER     set: "ID.ATTEMPT" for each attempt that it runs
--   jobs_waiting      sorted set: running jobs with no owner, by since when on the clock of leases
--   jobs_finished     sorted set: finished jobs, by when they are forgotten

local JOBS = key('jobs')

local function load_job(id)
  local fields = id and call('HMGET', key('job', id),
    'room', 'name', 'attempts', 'retention_ms', 'status', 'attempt', 'owner', 'sealed', 'era')
  return fields and fields[1] and {
    id = id, room = fields[1], name = fields[2], attempts = tonumber(fields[3]),
    retention_ms = tonumber(fields[4]), status = fields[5], attempt = fields[6], owner = fields[7],
    sealed = fields[8], era = fields[9], length = call('STRLEN', key('job_items', id)),
  }
end

local function latest_job(room) return load_job(call('HGET', key('latest_jobs'), room)) end
local function lease_clock() return tonumber(call('HGET', JOBS, 'clock') or 0) end
local function charge_jobs(field, change) if change ~= 0 then call('HINCRBY', JOBS, field, change) end end
local function finished_size(job) return JOB_OVERHEAD + job.length + call('HSTRLEN', key('job', job.id), 'error') end

-- While the room exists, a follower that is out of reach must find later that its number has moved on.
local function announce_job(job, data)
  publish_unstored(job.room, 'b', job.id .. ' ' .. whole(job.length) .. ' ' .. data)
end

local function give_job(job, owner)
  local attempt = call('HINCRBY', key('job', job.id), 'attempt', 1)
  call('HSET', key('job', job.id), 'owner', owner)
  call('SADD', key('jobs_of', owner), job.id .. '.' .. attempt)
  call('ZADD', key('job_leases'), lease_clock() + JOB_LEASE, owner)
end

local function take_back_job(job)
  call('SREM', key('jobs_of', job.owner), job.id .. '.' .. job.attempt)
  call('HSET', key('job', job.id), 'owner', '', 'sealed', '')
end

local function finish_job(job, status, error)
  take_back_job(job)
  call('ZREM', key('jobs_waiting'), job.id)
  charge_jobs('size', #(error or '') - call('HSTRLEN', key('job', job.id), 'arguments'))
  call('HSET', key('job', job.id), 'status', status, 'error', error or '', 'arguments', '')
  charge_jobs('finished_size', finished_size(job))
  call('ZADD', key('jobs_finished'), now + job.retention_ms, job.id)
  announce_job(job, '')
end

local function hand_over_job(job)
  if tonumber(job.attempt) >= job.attempts then return finish_job(job, 'interrupted') end
  take_back_job(job)
  call('ZADD', key('jobs_waiting'), lease_clock(), job.id)
end

local function forget_job(id)
  local job = load_job(id)
  call('ZREM', key('jobs_finished'), id)
  if not job then return end
  charge_jobs('size', -finished_size(job))
  charge_jobs('finished_size', -finished_size(job))
  call('UNLINK', key('job', id), key('job_items', id))
  if call('HGET', key('latest_jobs'), job.room) == id then call('HDEL', key('latest_jobs'), job.room) end
end

local function jobs_size() return (call('HGET', JOBS, 'size') or 0) + call('ZCARD', key('job_keys')) * JOB_OVERHEAD end

-- Only finished jobs are forgotten early, so a running job never loses an item.
local function job_would_fit(max_size, size)
  return jobs_size() - (call('HGET', JOBS, 'finished_size') or 0) + size <= tonumber(max_size)
end

local function grow_jobs(max_size, size)
  charge_jobs('size', size)
  while jobs_size() > tonumber(max_size) do
    local oldest = call('ZRANGE', key('jobs_finished'), 0, 0)[1]
    if not oldest then return end
    forget_job(oldest)
  end
end

function operations.job_check(max_size, room, digest, once, size)
  if call('ZSCORE', key('job_keys'), digest) or call('ZSCORE', key('operations'), once) then return 'repeat' end
  local latest = latest_job(room)
  if latest and latest.status == 'running' then return 'busy ' .. latest.name end
  return job_would_fit(max_size, JOB_OVERHEAD + size) and 'ok' or 'full'
end

function operations.job_start(max_size, room, digest, once, id, name, arguments, attempts, retention_ms, owner)
  local verdict = operations.job_check(max_size, room, digest, once, #arguments)
  if verdict ~= 'ok' then return verdict end
  is_repeat(once)
  call('HSET', key('job', id), 'room', room, 'name', name, 'attempts', attempts, 'retention_ms', retention_ms,
    'status', 'running', 'attempt', 0, 'owner', '', 'sealed', '', 'era', current_era(), 'arguments', arguments, 'error', '')
  call('HSET', key('latest_jobs'), room, id)
  if digest ~= '' then call('ZADD', key('job_keys'), now + KEY_LIFE, digest) end
  grow_jobs(max_size, JOB_OVERHEAD + #arguments)
  local job = load_job(id)
  if owner ~= '' then give_job(job, owner) else call('ZADD', key('jobs_waiting'), lease_clock(), id) end
  announce_job(job, '')
  return verdict
end

function operations.job_cancel(_, room, name, once)
  if is_repeat(once) then return end
  local job = latest_job(room)
  if job and job.name == name and job.status == 'running' and job.sealed == '' then finish_job(job, 'cancelled') end
end

local function write_job(max_size, owner, id, attempt, offset, data, step, error)
  local job = load_job(id)
  if not job then return 'interrupted' end
  if job.owner ~= owner or job.attempt ~= attempt then return job.status end  -- the fence
  if job.length < tonumber(offset) then  -- Redis has lost items that followers may have had
    finish_job(job, 'interrupted')
    return 'interrupted'
  end
  data = data:sub(job.length - offset + 1)  -- without what an earlier try has stored
  if data ~= '' then
    if not job_would_fit(max_size, #data) then
      finish_job(job, 'failed')
      return 'full'
    end
    job.length = call('APPEND', key('job_items', id), data)
    grow_jobs(max_size, #data)
    announce_job(job, #data <= JOB_ANNOUNCED_SIZE and data or '')
  end
  if step == 'seal' then
    call('HSET', key('job', id), 'sealed', 1)
  elseif step == 'interrupted' then
    hand_over_job(job)
  elseif step ~= '' then
    finish_job(job, step, error)
  end
  return 'ok'
end

function operations.job_write(max_size, owner, ...)
  local arguments, verdicts = {...}, {}
  for first = 1, #arguments, 6 do
    verdicts[#verdicts + 1] = write_job(max_size, owner, unpack(arguments, first, first + 5))
  end
  return verdicts
end

function operations.job_read(_, room, id, offset)
  local job = id == '' and latest_job(room) or load_job(id)
  if not job or job.room ~= room then return {} end
  local data = call('GETRANGE', key('job_items', job.id), offset, whole(offset + PAGE_SIZE - 1))
  return {job.id, job.name, job.status, call('HGET', key('job', job.id), 'error'), job.length, data}
end

function operations.job_load(_, owner, id, attempt)
  local job = load_job(id)
  if not job or job.owner ~= owner or job.attempt ~= attempt then return {} end
  -- In a new era Redis may have lost the job's last items, or its end. Going on could contradict those.
  if job.era ~= current_era() then
    finish_job(job, 'interrupted')
    return {}
  end
  return {job.name, call('HGET', key('job', id), 'arguments'), call('GET', key('job_items', id)) or ''}
end

function operations.job_beat(_, owner, space, ...)
  local elapsed = now - (call('HGET', JOBS, 'last_beat') or 0)
  local time, names = lease_clock() + math.max(0, math.min(elapsed, JOB_CLOCK_STEP)), {}
  for _, name in ipairs({...}) do names[name] = true end
  call('HSET', JOBS, 'clock', whole(time), 'last_beat', whole(now))
  call('ZADD', key('job_leases'), time + JOB_LEASE, owner)
  for _, lapsed in ipairs(call('ZRANGEBYSCORE', key('job_leases'), 0, time)) do
    for _, attempt in ipairs(call('SMEMBERS', key('jobs_of', lapsed))) do
      local job = load_job(attempt:match('%x+'))
      if job then hand_over_job(job) end
    end
    call('DEL', key('jobs_of', lapsed))
    call('ZREM', key('job_leases'), lapsed)
  end
  space = tonumber(space)
  local waiting = space > 0 and call('ZRANGE', key('jobs_waiting'), 0, JOB_CLAIMS - 1, 'WITHSCORES') or {}
  for index = 1, #waiting, 2 do
    local job = load_job(waiting[index])
    if not job then  -- someone has deleted it by hand
      call('ZREM', key('jobs_waiting'), waiting[index])
    elseif space > 0 and names[job.name] then
      space = space - 1
      call('ZREM', key('jobs_waiting'), job.id)
      give_job(job, owner)
    elseif space > 0 and waiting[index + 1] + JOB_UNKNOWN_LIFE <= time then
      finish_job(job, 'interrupted')
    end
  end
  for _, id in ipairs(due('jobs_finished')) do forget_job(id) end
  call('ZREMRANGEBYSCORE', key('job_keys'), 0, now)
  return table.concat(call('SMEMBERS', key('jobs_of', owner)), ' ')
end
