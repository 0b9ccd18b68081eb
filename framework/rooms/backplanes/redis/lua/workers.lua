-- Which workers are alive, and their leases. A score of 0 in `workers` marks one that is being cleared away.

local function is_alive(worker) return tonumber(call('ZSCORE', key('workers'), worker) or 0) > 0 end

-- `policy` is empty for a job, which has no say in what is kept.
local function report(worker, policy)
  local lineage, era = check_lineage()
  call('ZADD', key('workers'), now + WORKER_LIFE, worker)
  if policy ~= '' then
    call('ZREMRANGEBYSCORE', key('policies'), 0, now)
    call('ZADD', key('policies'), now + POLICY_LIFE, policy)
  end
  return {lineage, era, operations.policies()}
end

function operations.policies() return call('ZRANGE', key('policies'), 0, -1) end

function operations.hello(worker, policy, former, former_lineage, idle)
  if idle ~= '' then report_move(former_lineage, tonumber(idle)) end
  local standing = report(worker, policy)
  call('ZREM', key('strays'), former)
  return standing
end

-- Clears away some of a worker's members, and the worker with the last. Returns whether it is gone.
function operations.goodbye(worker)
  call('ZADD', key('workers'), 0, worker)
  local entered = call('HRANDFIELD', key('entered', worker), SWEEP_LIMIT, 'WITHVALUES')
  for index = 1, #entered, 2 do
    local room, member = cmsgpack.unpack(entered[index])
    operations.exit(worker, room, member, entered[index + 1])
  end
  if call('EXISTS', key('entered', worker)) == 1 then return 0 end
  call('ZREM', key('workers'), worker)
  return 1
end

-- Returns nothing to a worker that was taken for dead. Every worker does a share of the clearing up.
function operations.heartbeat(worker, policy)
  if not is_alive(worker) then return {} end
  local standing = report(worker, policy)
  for _, dead in ipairs(due('workers')) do
    if call('ZREM', key('strays'), dead) == 1 then  -- it may have gone on publishing to the former master
      start_era()
    end
    if operations.goodbye(dead) == 0 then break end
  end
  for _, pair in ipairs(due('leaving')) do drop_member(pair) end
  for _, digest in ipairs(due('keys_due')) do forget_key(digest) end
  for _, room in ipairs(due('due')) do tidy(room) end
  return standing
end

function operations.acquire(worker, name)
  local holder = call('HGET', key('leases'), name)
  if not is_alive(worker) or (holder and holder ~= worker and is_alive(holder)) then return 0 end
  call('HSET', key('leases'), name, worker)
  return 1
end

function operations.release(worker, name)
  if call('HGET', key('leases'), name) == worker then call('HDEL', key('leases'), name) end
end
