// Seeded requests go to a real server directly and through Seawall. The server must see, and the
// client get, the same both ways, but for the headers that docs/caching.md lists.

import assert from 'node:assert/strict'
import { createHash } from 'node:crypto'
import { once } from 'node:events'
import { readFileSync, writeFileSync } from 'node:fs'
import { Agent, createServer, request } from 'node:http'
import { join } from 'node:path'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { brotliDecompressSync, gunzipSync } from 'node:zlib'
import { mirror } from './apps/mirror.js'
import { listen, scratchFolder, startProcess, startSeawall } from './servers.js'

/**
 * @typedef {import('node:test').TestContext} Test
 * @typedef {import('./apps/mirror.js').Seen} Seen
 * @typedef {ReturnType<typeof makeCase>} Case
 */

const SEED = Number(process.env.SEED ?? 1)
const CASES = Number(process.env.CASES ?? 300)
const AT_ONCE = 8

/** @param {string} path */
const here = path => fileURLToPath(new URL(path, import.meta.url))

/** @type {Record<string, (test: Test) => Promise<string>>} */
const SERVERS = {
  Node: test => listen(test, mirror()),
  async gunicorn (test) {
    const command = [here('.venv/bin/gunicorn'), '--pythonpath', here('apps'), '--threads', '40']
    command.push('--bind', '127.0.0.1:0', '--no-control-socket', 'mirror:wsgi')
    return `http://127.0.0.1:${await startProcess(test, command, /Listening at: \S+:(\d+)/)}`
  },
  async uvicorn (test) {
    const command = [here('.venv/bin/uvicorn'), '--app-dir', here('apps'), '--port', '0']
    command.push('--lifespan', 'off', 'mirror:asgi')
    return `http://127.0.0.1:${await startProcess(test, command, /running on \S+:(\d+)/)}`
  },
  // It refuses uploads of over 1 MiB, and compresses JSON itself.
  async nginx (test) {
    const [folder, probe] = [scratchFolder(test), createServer()]
    const url = await listen(test, probe)
    const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi']
    writeFileSync(join(folder, 'nginx.conf'), `
      daemon off; master_process off; pid nginx.pid; error_log stderr info; events {}
      http {
        access_log off; gzip on; gzip_types application/json; gzip_vary on;
        ${temporary.map(name => `${name}_temp_path ${name};`).join(' ')}
        server {
          listen ${new URL(url).host};
          location / { proxy_pass ${await listen(test, mirror())}; proxy_http_version 1.1; proxy_buffering off; }
        }
      }`)
    await once(probe.close(), 'close')
    await startProcess(test, ['nginx', '-e', 'stderr', '-p', folder, '-c', 'nginx.conf'], /nginx\/(\d)/)
    return url
  }
}

const MODES = {
  unrouted: '[[routes]]\npath = "/elsewhere"\nttl = "30s"',
  'one-liner': '[defaults]\nttl = "30s"'
}

/**
 * The headers in a row of the manual's table.
 * @param {string} row
 */
function documented (row) {
  const line = readFileSync('docs/caching.md', 'utf8').split('\n').find(it => it.startsWith(`| ${row} |`))
  assert.ok(line, `the manual has no row for ${row}`)
  return [...line.matchAll(/`([\w-]+)`/g)].map(([, name]) => name.toLowerCase())
}

/** @param {number} index */
function makeCase (index) {
  let draws = 0
  /** @type {<T>(choices: T[]) => T} */
  const pick = choices => {
    const hash = createHash('sha256').update(`${SEED} ${index} ${draws++}`).digest()
    return choices[hash.readUInt32BE() % choices.length]
  }
  /** @param {string[][]} lines */
  const some = lines => lines.filter(() => pick([true, false, false, false]))

  const method = pick(['GET', 'GET', 'GET', 'GET', 'HEAD', 'POST', 'POST', 'PUT', 'PATCH', 'DELETE', 'OPTIONS', 'PROPFIND'])
  const hasBody = method !== 'HEAD' && pick([method.startsWith('P'), method.startsWith('P'), method !== 'GET', pick([true, false, false])])
  const upload = hasBody ? pick([0, 1, 700, 65_536, 65_537, 300_000, 1_500_000]) : undefined
  const status = pick([200, 200, 200, 200, 200, 201, 204, 301, 302, 400, 401, 404, 410, 429, 500, 503])
  const isEmpty = status === 204 || method === 'HEAD'
  const manner = pick(['plain', 'plain', 'plain', 'plain', 'plain', 'slow', 'stream', 'leaves early', 'leaves waiting', 'leaves reading'])
  const isStream = manner === 'stream' && !isEmpty
  const marks = isStream
    ? pick([[['content-type', 'text/event-stream']], [['content-type', 'application/x-ndjson'], ['x-accel-buffering', 'no']]])
    : [['content-type', pick(['application/json', 'text/plain', 'application/octet-stream'])]]
  /** @type {import('./apps/mirror.js').Order} */
  const order = {
    status,
    size: status === 204 ? 0 : pick([10, 10, 300, 9000, 200_000, 1_200_000]),
    sized: status !== 204 && !isStream && pick([true, true, false]),
    gzip: !isEmpty && !isStream && pick([true, false, false]),
    pause: isStream ? 'rest' : manner === 'leaves waiting' ? 'head' : undefined,
    headers: [...marks, ...some([
      ['cache-control', pick(['no-store', 'private', 'max-age=60', 'no-cache'])],
      ['set-cookie', 'a=1; Path=/'], ['set-cookie', 'b=2, 3'], ['etag', '"v1"'], ['location', '/next?a=b'],
      ['link', '</a>; rel=next'], ['link', '</b>; rel=prev'], ['vary', 'X-Tenant'], ['x-empty', ''],
      ['x-ratelimit-remaining', '9'], ['content-disposition', 'attachment; filename="a b.txt"']
    ])]
  }
  const path = pick(['/things', '/a/b/', '/A%2Fb%20c', '/a//b', '/caf%C3%A9.json', '/a;v=1', '/a/../b'])
  const query = pick(['', '&a=1&a=2', '&b=%26+&a', '&ids[]=1', '&utm_source=x'])
  return {
    method,
    url: `${path}?case=${index}&order=${encodeURIComponent(JSON.stringify(order))}${query}`,
    order,
    manner,
    upload,
    isChunked: hasBody && pick([true, false, false]),
    expects: Boolean(upload) && pick([true, false, false, false]),
    headers: some([
      ['accept-encoding', pick(['gzip', 'gzip, br', 'identity'])], ['accept', 'application/json'],
      ['authorization', 'Bearer ann'], ['cookie', 'sid=1; theme=dark'], ['x-tenant', 'acme'],
      ['x-empty', ''], ['x-long', 'a'.repeat(3000)], ['user-agent', 'a (b; c)'], ['origin', 'https://shop.test'],
      ['content-type', 'application/json'], ['cache-control', 'no-cache'], ['if-none-match', '"v0"']
    ])
  }
}

/**
 * What the mirror has seen under this id.
 * @param {string} server
 * @param {string} id
 * @returns {Promise<Seen[]>}
 */
async function ask (server, id, path = '/seen') {
  const answer = await fetch(server + path, { headers: { 'x-request-id': id } })
  return /** @type {Promise<Seen[]>} */ (answer.json())
}

/**
 * Polls until the mirror's first record under this id passes, for five seconds at most.
 * @param {string} server
 * @param {string} id
 * @param {(seen: Seen) => unknown} passes
 */
async function until (server, id, passes) {
  for (let polls = 0; polls < 250 && !(await ask(server, id)).some(passes); polls++) await sleep(20)
}

/**
 * Plays a case against `to`. Returns what the client got, unless it left.
 * @param {Case} it
 * @param {{ to: string, server: string, id: string, agent: Agent }} where
 */
async function play (it, { to, server, id, agent }) {
  const headers = { host: 'api.test', 'x-request-id': id, ...Object.fromEntries(it.headers) }
  if (it.isChunked) headers['transfer-encoding'] = 'chunked'
  else if (it.upload !== undefined) headers['content-length'] = String(it.upload)
  if (it.expects) headers.expect = '100-continue'
  const call = request(to, { method: it.method, path: it.url, headers, agent })
  /** @type {Promise<import('node:http').IncomingMessage>} */
  const answered = new Promise((resolve, reject) => call.on('response', resolve).on('error', reject))
  answered.catch(() => {})
  const body = Buffer.alloc(it.upload ?? 0, 'upload')
  const goesOn = !it.expects || await Promise.race([once(call, 'continue'), answered.then(() => false)])
  if (goesOn) {
    if (body.length) call.write(body.subarray(0, body.length / 2))
    if (it.manner === 'slow' || it.manner === 'leaves early') await sleep(150)
    if (it.manner === 'leaves early' && body.length > 1) return call.destroy() && undefined
    call.end(body.subarray(body.length / 2))
  }
  if (it.manner === 'leaves waiting') {
    await Promise.race([until(server, id, seen => seen.body), answered])
    return call.destroy() && undefined
  }
  const response = await answered
  if (it.manner === 'leaves reading') return call.destroy() && undefined
  const pieces = []
  for await (const piece of response) {
    // The rest of a stream comes only after its first piece has arrived.
    if (pieces.push(piece) === 1 && it.order.pause) await ask(server, id, '/release')
    if (it.manner === 'slow' && pieces.length < 4) await sleep(50)
  }
  if (!goesOn) call.destroy()
  const [sent, coding] = [Buffer.concat(pieces), response.headers['content-encoding']]
  assert.ok(!coding || headers['accept-encoding'].includes(coding), `${coding} was not asked for`)
  const plain = !sent.length || !coding ? sent : coding === 'gzip' ? gunzipSync(sent) : brotliDecompressSync(sent)
  const hash = createHash('sha256').update(plain).digest('hex')
  return { status: response.statusCode, headers: response.headers, length: plain.length, hash }
}

/**
 * @template {{ headers: object }} T
 * @param {T} message
 * @param {string[]} names
 */
function without (message, names) {
  const kept = Object.entries(message.headers).filter(([name]) => !names.includes(name))
  return { ...message, headers: Object.fromEntries(kept) }
}

for (const [name, start] of Object.entries(SERVERS)) {
  for (const [mode, toml] of Object.entries(MODES)) {
    test(`${name}, ${mode}`, { timeout: 600_000 }, async t => {
      const server = await start(t)
      const api = await startSeawall(t, server, toml)
      const agent = new Agent({ keepAlive: true, timeout: 1000 })
      t.after(() => agent.destroy())
      const always = {
        request: [...documented('Any request'), 'x-request-id'],
        response: [...documented('Any response'), 'date']
      }
      /** @type {string[]} */
      const differences = []
      let next = 0

      /** @param {Case} it */
      const compare = async it => {
        const ids = [`direct-${next}`, `through-${next}`]
        const direct = await play(it, { to: server, server, id: ids[0], agent })
        const through = await play(it, { to: api, server, id: ids[1], agent })
        const isRead = ['GET', 'HEAD', 'OPTIONS', 'PROPFIND'].includes(it.method)
        const mayFill = mode === 'one-liner' && it.method === 'GET' && !it.upload && !it.isChunked
        const skipped = {
          request: [...always.request, ...(mayFill ? documented('A fetch') : [])],
          response: [...always.response, ...(mayFill ? documented("A fetch's response") : [])]
        }
        if (!direct?.headers['content-length']) skipped.response.push('content-length')
        assert.deepEqual(through && without(through, skipped.response), direct && without(direct, skipped.response))

        // gunicorn doesn't tell its application that a client has left.
        const seesLeaving = it.manner === 'leaves waiting' && name !== 'gunicorn'
        const seen = []
        for (const id of ids) {
          if (seesLeaving && isRead && (await ask(server, id)).length) await until(server, id, seen => seen.left)
          const records = await ask(server, id)
          await ask(server, id, '/release')
          // A write goes on when its client leaves.
          seen.push(records.map(record => ({ ...without(record, skipped.request), left: isRead && record.left })))
        }
        if (it.manner === 'leaves early' && !direct) {
          const whole = createHash('sha256').update(Buffer.alloc(it.upload ?? 0, 'upload')).digest('hex')
          assert.ok(seen[1].length <= 1 && seen[1][0]?.body !== whole)
          // A cut upload must not look complete to a server that can tell.
          assert.ok(!seen[1][0]?.body || seen[0][0]?.body || name === 'gunicorn')
        } else {
          assert.deepEqual(seen[1], seen[0])
        }
      }

      await Promise.all(Array.from({ length: AT_ONCE }, async () => {
        while (next < CASES) {
          const it = makeCase(++next)
          const shown = JSON.stringify({ ...it, url: it.url.split('&')[0], headers: it.headers.map(([name]) => name) })
          await compare(it).catch(error => differences.push(`${shown}\n${error.message}`))
        }
      }))
      assert.ok(!differences.length, `${differences.length} cases differ:\n${differences.slice(0, 4).join('\n')}`)
    })
  }
}
