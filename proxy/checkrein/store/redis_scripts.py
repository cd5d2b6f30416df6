"""What runs inside Redis. A record is the string `kind:key`. Beside the records, all under one prefix:

ranks:<kind>         sorted set: the listed keys of that kind, by rank
expiries             sorted set: the listed records, by when they expire
events:<session>     list
contents:<session>   hash, by digest
fence:<writer>       that writer's commits from earlier epochs are void
turn                 the writer that the others wait for
"""

PREFIX = "checkrein:"

_COMMIT = f"""
local prefix = '{PREFIX}'
local writer, epoch, insists, reads, rows, events, contents = unpack(cmsgpack.unpack(ARGV[1]))

-- A commit that its writer has given up on may still be on its way, and must not land after later ones.
local fence = tonumber(redis.call('GET', prefix .. 'fence:' .. writer) or 0)
if fence > epoch then return redis.error_reply('VOID its writer has given this commit up') end
if fence < epoch then redis.call('SET', prefix .. 'fence:' .. writer, epoch, 'EX', 86400) end

local turn = redis.call('GET', prefix .. 'turn')
if turn and turn ~= writer then return 0 end

local stale = {{}}
for index, read in ipairs(reads) do
  local value = redis.call('GET', prefix .. read[1])
  if (value and redis.sha1hex(value) or '') ~= read[2] then stale[#stale + 1] = {{index, value or ''}} end
end
if #stale > 0 then
  -- A large batch would lose every race against small ones. The turn is short, since its writer may die.
  if insists then redis.call('SET', prefix .. 'turn', writer, 'PX', 250) end
  return stale
end
if turn then redis.call('DEL', prefix .. 'turn') end

for _, event in ipairs(events) do redis.call('RPUSH', prefix .. 'events:' .. event[1], event[2]) end
for _, kept in ipairs(contents) do redis.call('HSETNX', prefix .. 'contents:' .. kept[1], kept[2], kept[3]) end
for _, row in ipairs(rows) do
  local name, value, expires, rank = unpack(row)
  local kind, key = string.match(name, '^([^:]*):(.*)$')
  if not value then
    redis.call('DEL', prefix .. name)
  elseif expires then
    redis.call('SET', prefix .. name, value, 'PXAT', expires)
  else
    redis.call('SET', prefix .. name, value)
  end
  if rank then
    redis.call('ZADD', prefix .. 'ranks:' .. kind, rank, key)
    redis.call('ZADD', prefix .. 'expiries', expires or '+inf', name)
  elseif redis.call('ZREM', prefix .. 'ranks:' .. kind, key) == 1 then
    redis.call('ZREM', prefix .. 'expiries', name)
  end
  if kind == 'session' and value then
    for _, part in ipairs({{prefix .. 'events:' .. key, prefix .. 'contents:' .. key}}) do
      if expires then redis.call('PEXPIREAT', part, expires) else redis.call('PERSIST', part) end
    end
  end
end
return stale
"""

# With a shebang, a server that is full, or has become a replica, refuses the whole script before it starts.
COMMIT = "#!lua" + _COMMIT
"""Returns 0 while it is another writer's turn, else the reads that are stale. With none, it has committed."""

CONFIRM = "#!lua flags=allow-oom" + _COMMIT
"""The same for a batch that only read. It runs on a full server, but not on a replica, whose values may be old."""

UNLIST = f"""#!lua flags=allow-oom
local prefix = '{PREFIX}'
local now = redis.call('TIME')
local before = string.format('(%s%03d', now[1], math.floor(now[2] / 1000))
local names = redis.call('ZRANGE', prefix .. 'expiries', '-inf', before, 'BYSCORE', 'LIMIT', 0, ARGV[1])
for _, name in ipairs(names) do
  local kind, key = string.match(name, '^([^:]*):(.*)$')
  redis.call('ZREM', prefix .. 'ranks:' .. kind, key)
  redis.call('ZREM', prefix .. 'expiries', name)
end
return #names
"""
"""Takes at most that many expired records out of their listings, and returns how many."""
