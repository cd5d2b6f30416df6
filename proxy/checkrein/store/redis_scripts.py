"""What runs inside Redis. A record is the string `kind:key`. Beside the records, all under one prefix:

ranks:<kind>         sorted set: the listed keys of that kind, by rank
expiries             sorted set: the listed records, by when they expire
events:<session>     list
contents:<session>   hash, by digest
counters:<group>     hash: each row's counters as JSON, by key
fence:<writer>       that writer's commits from earlier epochs are void
priority             the writer that the others wait for
format               the version of all this
turn                 fences off replicas of format 1; see `UPGRADE`
"""

PREFIX = "checkrein:"

# Lua's numbers are exact to 2^53 and HINCRBY's to 2^63, so counters are added as decimal text, 15 digits at a time.
_ARITHMETIC = """
local function add(a, b)
  if #a <= 15 and #b <= 15 then return string.format('%.0f', tonumber(a) + tonumber(b)) end
  local parts = {}
  for _, number in ipairs({a, b}) do
    local minus, digits = string.match(number, '^(%-?)(%d+)$')
    for at = 1, math.ceil(#digits / 15) do
      parts[at] = (parts[at] or 0) + tonumber(minus .. string.sub(digits, -15 * at, 14 - 15 * at))
    end
  end
  local sign = 0
  for _, part in ipairs(parts) do
    if part ~= 0 then sign = part > 0 and 1 or -1 end
  end
  if sign == 0 then return '0' end
  local text, carry = '', 0
  for _, part in ipairs(parts) do
    local sum = sign * part + carry
    carry = sum < 0 and -1 or sum >= 1e15 and 1 or 0
    text = string.format('%015.0f', math.abs(sum - carry * 1e15)) .. text
  end
  return (sign < 0 and '-' or '') .. string.match(carry .. text, '^0*(%d+)$')
end

local function parse(json)
  local counts = {}
  for field, count in string.gmatch(json, '"([^"]+)":(%-?%d+)') do counts[field] = count end
  return counts
end

local function add_all(json, amounts)
  local counts, members = parse(json), {}
  for field, amount in pairs(parse(amounts)) do counts[field] = add(counts[field] or '0', amount) end
  for field, count in pairs(counts) do
    if count ~= '0' then members[#members + 1] = '"' .. field .. '":' .. count end
  end
  return '{' .. table.concat(members, ',') .. '}'
end
"""

_COMMIT = f"""{_ARITHMETIC}
local prefix = '{PREFIX}'
local writer, epoch, wants_priority, reads, counter_reads, guards, rows, events, contents, additions =
  unpack(cmsgpack.unpack(ARGV[1]))

local function counters(group, key)
  return redis.call('HGET', prefix .. 'counters:' .. group, key) or '{{}}'
end

local function current_counters()
  local values = {{}}
  for index, row in ipairs(counter_reads) do values[index] = counters(row[1], row[2]) end
  return values
end

-- A commit that its writer has given up on may still be on its way, and must not land after later ones.
local fence = tonumber(redis.call('GET', prefix .. 'fence:' .. writer) or 0)
if fence > epoch then return redis.error_reply('VOID its writer has given this commit up') end
if fence < epoch then redis.call('SET', prefix .. 'fence:' .. writer, epoch, 'EX', 86400) end

local priority = redis.call('GET', prefix .. 'priority')
if priority and priority ~= writer then return {{'wait', {{}}, {{}}}} end

local stale = {{}}
for index, read in ipairs(reads) do
  local value = redis.call('GET', prefix .. read[1])
  if (value and redis.sha1hex(value) or '') ~= read[2] then stale[#stale + 1] = {{index, value or ''}} end
end
local guards_hold = true
for _, guard in ipairs(guards) do
  local group, key, fields, minus_limit = unpack(guard)
  local counts, excess = parse(counters(group, key)), minus_limit
  for _, field in ipairs(fields) do excess = add(excess, counts[field] or '0') end
  if tonumber(excess) > 0 then guards_hold = false end
end
if #stale > 0 or not guards_hold then
  -- A large batch would lose every race against small ones. Priority is brief, since its writer may die.
  if wants_priority then redis.call('SET', prefix .. 'priority', writer, 'PX', 250) end
  return {{'conflict', stale, current_counters()}}
end
if priority then redis.call('DEL', prefix .. 'priority') end

for _, addition in ipairs(additions) do
  local group, key, amounts, expires = unpack(addition)
  local name = prefix .. 'counters:' .. group
  local is_new = redis.call('EXISTS', name) == 0
  redis.call('HSET', name, key, add_all(counters(group, key), amounts))
  if expires then redis.call('PEXPIREAT', name, expires, is_new and 'NX' or 'GT') else redis.call('PERSIST', name) end
end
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
return {{'committed', {{}}, current_counters()}}
"""

# With a shebang, a server that is full, or has become a replica, refuses the whole script before it starts.
COMMIT = "#!lua" + _COMMIT
"""Returns `committed`, `conflict` or `wait`; the records that were stale; and the counters that were read."""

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

# The next two reply with one msgpack string, which is read many times faster than as many replies as there are values.
LIST = f"""#!lua flags=no-writes
local page = redis.call('ZREVRANGEBYSCORE', '{PREFIX}ranks:' .. ARGV[1], ARGV[2], '-inf',
  'WITHSCORES', 'LIMIT', 0, ARGV[3])
local prefix, names, records = '{PREFIX}' .. ARGV[1] .. ':', {{}}, {{}}
for at = 1, #page / 2 do names[at] = prefix .. page[2 * at - 1] end
-- `unpack` takes only some thousands of values.
for first = 1, #names, 2000 do
  local values = redis.call('MGET', unpack(names, first, math.min(first + 1999, #names)))
  for at = 1, #values do records[first + at - 1] = values[at] or '' end
end
return cmsgpack.pack({{page, records}})
"""
"""Takes a kind, the highest rank and a count. Returns keys and ranks in turn, and each one's JSON, empty if gone."""

COUNTER_ROWS = """#!lua flags=no-writes
return cmsgpack.pack(redis.call('HGETALL', KEYS[1]))
"""

EXISTING = """#!lua flags=no-writes
local found = {}
for index, name in ipairs(KEYS) do
  if redis.call('EXISTS', name) == 1 then found[#found + 1] = index end
end
return found
"""
"""Returns the positions, from 1, of the keys that exist."""

UPGRADE = f"""#!lua
if redis.call('GET', '{PREFIX}format') ~= '1' then return end
redis.call('SET', '{PREFIX}format', 2)
redis.call('SET', '{PREFIX}' .. ARGV[1], ARGV[2])
redis.call('DEL', '{PREFIX}turn')
redis.call('HSET', '{PREFIX}turn', 'purpose', 'Keeps replicas of format 1 from writing. Do not delete.')
"""
"""Starts the migration from format 1, once. Takes the name and value of the record of its progress.

Every commit of format 1 begins by reading `turn` as a string. As a hash, it makes each of them fail before it writes.
"""
