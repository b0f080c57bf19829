// WebSocket, server-sent events, gRPC and DNS, each with a real implementation at both ends.

import assert from 'node:assert/strict'
import { once } from 'node:events'
import { renameSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { join } from 'node:path'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'
import grpc from '@grpc/grpc-js'
import { WebSocketServer } from 'ws'
import { launchChromium } from './clients.js'
import { listen, scratchFolder, startSeawall } from './servers.js'

const PATIENT = { timeout: 120_000 }
const CACHE_EVERYTHING = '[[routes]]\npath = "/{*rest}"\nttl = "10m"'

test('Chromium talks over a WebSocket and follows server-sent events', PATIENT, async t => {
  const server = createServer((request, response) => {
    if (request.url !== '/events') return response.end('A page')
    response.writeHead(200, { 'content-type': 'text/event-stream' }).write('data: ready\n\n')
    server.once('said', text => response.write(`data: heard ${text}\n\n`))
  })
  new WebSocketServer({ server, perMessageDeflate: true }).on('connection', socket =>
    socket.on('message', text => {
      server.emit('said', text)
      socket.send(`echo ${text}`)
    })
  )
  const api = await startSeawall(t, await listen(t, server), CACHE_EVERYTHING)
  const page = await (await launchChromium(t)).newPage()
  await page.goto(api)

  const heard = await page.evaluate(async api => {
    /** @type {(source: EventTarget, type?: string) => Promise<string>} */
    const next = (source, type = 'message') => new Promise(resolve => {
      source.addEventListener(type, event => resolve(/** @type {MessageEvent} */ (event).data))
    })
    const events = new window.EventSource('/events')
    const first = await next(events)
    const socket = new window.WebSocket(`${api.replace('http', 'ws')}/chat`)
    await next(socket, 'open')
    socket.send('hello')
    return [first, ...await Promise.all([next(socket), next(events)])]
  }, api)
  assert.deepEqual(heard, ['ready', 'echo hello', 'heard hello'])
})

test('gRPC streams both ways and keeps its status', PATIENT, async t => {
  const encode = (/** @type {string} */ text) => Buffer.from(text)
  const server = new grpc.Server()
  /** @param {grpc.ServerDuplexStream<string, string>} call */
  const chat = call => {
    call.on('data', text => call.write(`echo ${text}`))
    call.on('end', () => call.emit('error', { code: grpc.status.ABORTED, details: 'goodbye' }))
  }
  server.register('/shop.Shops/Chat', chat, encode, String, 'bidi')
  const insecure = grpc.ServerCredentials.createInsecure()
  const port = await promisify(server.bindAsync.bind(server))('127.0.0.1:0', insecure)
  t.after(() => server.forceShutdown())
  const api = await startSeawall(t, `http://127.0.0.1:${port}`, `http2 = true\n${CACHE_EVERYTHING}`)
  const direct = { 'grpc.enable_http_proxy': 0 }
  const client = new grpc.Client(new URL(api).host, grpc.credentials.createInsecure(), direct)
  t.after(() => client.close())

  const call = client.makeBidiStreamRequest('/shop.Shops/Chat', encode, String)
  for (const text of ['one', 'two']) {
    call.write(text)
    assert.deepEqual(await once(call, 'data'), [`echo ${text}`])
  }
  const [ending] = await once(call.end(), 'error')
  assert.deepEqual([ending.code, ending.details], [grpc.status.ABORTED, 'goodbye'])

  // An unknown method is answered with a head alone, which holds the status.
  const [refusal] = await once(client.makeBidiStreamRequest('/no.Such/Call', encode, String), 'error')
  assert.equal(refusal.code, grpc.status.UNIMPLEMENTED)
})

test('traffic follows a changed DNS record with no reload and no failure', PATIENT, async t => {
  const named = (/** @type {string} */ name) => createServer((_, response) => response.end(name))
  const { port } = new URL(await listen(t, named('old')))
  await listen(t, named('new'), '127.0.0.2', Number(port))
  const hosts = join(scratchFolder(t), 'hosts')
  const pointAt = (/** @type {string} */ address) => {
    writeFileSync(`${hosts}.new`, `${address} origin.test\n`)
    renameSync(`${hosts}.new`, hosts)
  }
  pointAt('127.0.0.1')
  const resolver = { LD_PRELOAD: 'libnss_wrapper.so', NSS_WRAPPER_HOSTS: hosts }
  const api = await startSeawall(t, `http://origin.test:${port}`, 'max_connection_age = "2s"', resolver)
  const ask = async () => (await fetch(api)).text()

  assert.equal(await ask(), 'old')
  // nss_wrapper notices a change by the file's time, in whole seconds.
  await sleep(1100)
  pointAt('127.0.0.2')
  for (let answer; (answer = await ask()) !== 'new'; await sleep(20)) assert.equal(answer, 'old')
})
