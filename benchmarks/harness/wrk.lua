-- Makes wrk end with one line of JSON. Given the argument "varying", it changes the path, query and
-- cookie with every request, so that a cache of whole requests gains nothing.

function init(arguments)
  if arguments[1] ~= "varying" then return end
  local requests, at = {}, 0
  for i = 1, 50000 do
    wrk.headers["Cookie"] = "session=" .. i * 7919 .. "; theme=dark"
    requests[i] = wrk.format("GET", "/users/" .. i .. "?q=term" .. i)
  end
  function request()
    at = at % #requests + 1
    return requests[at]
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"count": %d, "seconds": %f, "p99_ms": %f, "errors": %d}',
    summary.requests, summary.duration / 1e6, latency:percentile(99) / 1e3, errors.status + errors.connect
  ))
end
