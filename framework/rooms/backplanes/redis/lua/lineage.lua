-- Whether Redis may have lost writes, in which case the same numbers could be given out again.
--
-- A `lineage` lasts while the data is known to be continuous: until Redis restarts or a replica is promoted.
-- Only the replication id shows both, as one process can be demoted, given other data and promoted again.
-- A new lineage starts a new `era`, in which each room gets a new epoch, and so each reader a gap.

local function start_era() call('HSET', key('lineage'), 'era', clock[1] .. '.' .. clock[2], 'since', whole(now)) end

-- Returns the lineage, the era and the process.
local function check_lineage()
  local info = call('INFO', 'replication')
  local replid = info:match('master_replid:(%x+)')
  local seen, lineage, era, run = unpack(call('HMGET', key('lineage'), 'replid', 'lineage', 'era', 'run'))
  if replid == seen then return lineage, era, run end

  local process = call('INFO', 'server'):match('run_id:(%x+)')
  -- The id also changes as a first replica comes or a last one goes. A promotion leaves a second id, but
  -- Redis clears that in time, so its absence counts only if some worker has been watching.
  local watched = call('ZCOUNT', key('workers'), now, '+inf') > 0
  if not seen then
    call('HSET', key('lineage'), 'lineage', replid, 'era', '', 'since', whole(now))
  elseif process ~= run or not watched or not info:find('master_replid2:0+%s') then
    call('HSET', key('lineage'), 'lineage', replid)
    call('ZRANGESTORE', key('strays'), key('workers'), now, '+inf', 'BYSCORE')
    start_era()
  end
  call('HSET', key('lineage'), 'replid', replid, 'run', process)
  call('SET', key('run'), process)
  return unpack(call('HMGET', key('lineage'), 'lineage', 'era', 'run'))
end

-- After a failover the former master goes on taking messages from workers that have yet to move. Those are
-- lost after the gap of the new era, so they need another. `idle` is the ms since the worker last published.
local function report_move(former_lineage, idle)
  local lineage = check_lineage()
  if former_lineage ~= lineage and now - idle >= tonumber(call('HGET', key('lineage'), 'since')) then
    start_era()
  end
end
