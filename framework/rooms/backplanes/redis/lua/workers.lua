-- Which workers are alive, and their leases. A score of 0 in `workers` marks one that is being cleared away.

local function is_alive(worker) return tonumber(call('ZSCORE', key('workers'), worker) or 0) > 0 end

-- For a `Publisher`, which is no worker and has no heartbeat.
function operations.policies(...)
  check_lineage(...)
  return call('ZRANGE', key('policies'), 0, -1)
end

-- Marks a worker as alive, and returns all servers' policies. Its own is empty if it serves no clients.
local function renew(worker, policy)
  call('ZADD', key('workers'), now + WORKER_LIFE, worker)
  if policy ~= '' then
    call('ZREMRANGEBYSCORE', key('policies'), 0, now)
    call('ZADD', key('policies'), now + POLICY_LIFE, policy)
  end
  return call('ZRANGE', key('policies'), 0, -1)
end

-- A worker has a new name for each session. The arguments from `former` to `heard` describe its last session,
-- and are empty if it had none. The rest are for `check_lineage`.
function operations.hello(worker, policy, former, former_lineage, idle, heard, ...)
  operations.upgrade()  -- the worker has just done so, but Redis may have been flushed since
  local lineage = check_lineage(...)
  if idle ~= '' and former_lineage ~= lineage then cover_late_losses(tonumber(idle)) end
  call('ZREM', key('unseen_workers'), former)
  local status = {lineage, call('HGET', CONTINUITY, 'era'), now, renew(worker, policy)}
  return {status, removals_since(former_lineage == lineage and heard or '')}
end

-- Takes some of a worker's members out of their rooms. With the last of them it forgets the worker, and
-- returns 1.
function operations.goodbye(worker)
  call('ZADD', key('workers'), 0, worker)
  local entered = call('HRANDFIELD', key('entered', worker), SWEEP_LIMIT, 'WITHVALUES')
  for index = 1, #entered, 2 do
    local name, member = cmsgpack.unpack(entered[index])
    operations.exit(worker, name, member, entered[index + 1])
  end
  if call('EXISTS', key('entered', worker)) == 1 then return 0 end
  call('ZREM', key('workers'), worker)
  return 1
end

-- Returns nothing to a worker that was presumed dead. Each heartbeat also clears away some of what has expired.
function operations.heartbeat(worker, policy, ...)
  if not is_alive(worker) then return {} end
  local lineage, era = check_lineage(...)
  local status = {lineage, era, now, renew(worker, policy)}
  for _, dead in ipairs(due('workers')) do
    if call('ZREM', key('unseen_workers'), dead) == 1 then  -- it may have gone on publishing to the former master
      start_era()
    end
    if operations.goodbye(dead) == 0 then break end
  end
  for _, pair in ipairs(due('leaving')) do drop_member(pair) end
  for _, name in ipairs(due('due')) do clean_up(load(name)) end
  expire_keys()
  expire_rates()
  return status
end

function operations.acquire(worker, lease)
  local holder = call('HGET', key('leases'), lease)
  if not is_alive(worker) or (holder and holder ~= worker and is_alive(holder)) then return 0 end
  call('HSET', key('leases'), lease, worker)
  return 1
end

function operations.release(worker, lease)
  if call('HGET', key('leases'), lease) == worker then call('HDEL', key('leases'), lease) end
end
