-- Detects that Redis may have lost writes, in which case it could give out the same message numbers again.
--
-- A lineage lasts while the data is known to be continuous: until Redis restarts or a replica is promoted.
-- A new lineage starts a new era. In a new era each room gets a new epoch, and so each reader gets a gap.
--
-- Only the replication id shows both events, since one process can be demoted, given other data and promoted
-- again. Some hosted services forbid INFO in scripts, so workers read the id and pass it in. They do that
-- before they use a new connection, and with each heartbeat. That is soon enough, because a worker starts
-- again with new connections as soon as Redis restarts or is demoted (see session.py).

local CONTINUITY = key('continuity')

local function start_era() call('HSET', CONTINUITY, 'era', clock[1] .. '.' .. clock[2], 'since', whole(now)) end

-- The Redis process and the era, as one string. It is read only once, as nothing that needs it also changes it.
local known_era
local function current_era()
  if not known_era then
    local run, era = unpack(call('HMGET', CONTINUITY, 'run', 'era'))
    known_era = (run or '') .. (era or '')
  end
  return known_era
end

-- `run` is the id of the Redis process, and `promoted` is '1' if Redis has a second replication id.
-- Returns the lineage and the era.
local function check_lineage(run, replid, promoted)
  local known_replid, known_run = unpack(call('HMGET', CONTINUITY, 'replid', 'run'))
  if replid ~= known_replid then
    -- The id also changes when a first replica comes or a last one goes, which loses nothing. A promotion
    -- leaves a second id. But Redis clears that in time, so its absence counts only if a worker was watching.
    local watched = call('ZCOUNT', key('workers'), now, '+inf') > 0
    if not known_replid then  -- the database is new, or has been flushed
      call('HSET', CONTINUITY, 'lineage', replid .. whole(now), 'era', '', 'since', whole(now))
    elseif run ~= known_run or promoted == '1' or not watched then
      call('HSET', CONTINUITY, 'lineage', replid)
      call('ZRANGESTORE', key('unseen_workers'), key('workers'), now, '+inf', 'BYSCORE')
      start_era()
    end
    call('HSET', CONTINUITY, 'replid', replid, 'run', run)
  end
  return unpack(call('HMGET', CONTINUITY, 'lineage', 'era'))
end

-- After a failover, the former master goes on taking messages from workers that have yet to move. If those
-- were published after the new era began, its gap does not cover their loss, so another era is needed.
-- `idle` is the time since the worker that has just moved last published, removed or refreshed.
local function cover_late_losses(idle)
  if now - idle >= tonumber(call('HGET', CONTINUITY, 'since')) then start_era() end
end
