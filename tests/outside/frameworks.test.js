// Real frameworks with their default headers: two users and a visitor never see each other's data
// in any mode, and the public route hits.

import assert from 'node:assert/strict'
import { createServer } from 'node:http'
import { join } from 'node:path'
import { test } from 'node:test'
import { fileURLToPath } from 'node:url'
import { expressApp } from './apps/express.js'
import { curl, launchChromium, tab } from './clients.js'
import { listen, scratchFolder, startProcess, startSeawall } from './servers.js'

/**
 * @typedef {import('node:test').TestContext} Test
 * @typedef {import('./clients.js').Client} Client
 * @typedef {{ name: string | null, get: (path: string) => ReturnType<Client> }} Person
 */

/** @param {string} path */
const here = path => fileURLToPath(new URL(path, import.meta.url))
/** @param {import('./clients.js').Answer} answer */
const isHit = answer => answer.cacheStatus.includes('; hit')

/** @type {Record<string, (test: Test) => Promise<string>>} */
const FRAMEWORKS = {
  Express: test => listen(test, createServer(expressApp())),
  async Django (test) {
    const command = [here('.venv/bin/gunicorn'), '--pythonpath', here('apps'), '--preload']
    command.push('--bind', '127.0.0.1:0', '--no-control-socket', 'django_app')
    const env = { DATABASE_FILE: join(scratchFolder(test), 'users.sqlite') }
    return `http://127.0.0.1:${await startProcess(test, command, /Listening at: \S+:(\d+)/, env)}`
  },
  async FastAPI (test) {
    const command = [here('.venv/bin/uvicorn'), '--app-dir', here('apps'), '--port', '0']
    command.push('fastapi_app:app')
    return `http://127.0.0.1:${await startProcess(test, command, /running on \S+:(\d+)/)}`
  }
}

/** The keys of /me in each mode. /shops and /prices are the same in all. */
const MODES = {
  'no ttl': '',
  bypass: 'ttl = "10m"',
  strip: 'ttl = "10m"\ncredentials = "strip"',
  'per-user': 'ttl = "10m"\ncredentials = "per-user"'
}

/** @param {string} keysOfMe */
const routes = keysOfMe => `
  [auth]
  path = "/me"
  user = "/id"
  ttl = "10m"

  [[routes]]
  path = "/shops"
  ttl = "10m"
  credentials = "strip"

  [[routes]]
  path = "/prices"
  ttl = "10m"
  credentials = "authenticated"

  [[routes]]
  path = "/me"
  ${keysOfMe}`

/**
 * @param {Client} client
 * @param {string} api
 * @param {string | null} name
 * @param {string} way "login" for a session, or "token"
 * @returns {Promise<Person>}
 */
async function person (client, api, name, way = 'login') {
  /** @type {Record<string, string>} */
  let headers = {}
  if (name) {
    const json = { 'content-type': 'application/json' }
    const body = JSON.stringify({ name })
    const answer = await client(`${api}/${way}`, { method: 'POST', headers: json, body })
    assert.equal(answer.status, 200, answer.body)
    if (way === 'token') headers = JSON.parse(answer.body)
  }
  return { name, get: path => client(api + path, { headers }) }
}

/**
 * @param {Person[]} people
 * @param {string} mode
 */
async function takeTurns (people, mode) {
  for (const isRepeat of [false, true]) {
    for (const { name, get } of people) {
      const me = await get('/me')
      assert.equal(JSON.parse(me.body).id ?? null, mode === 'strip' ? null : name)
      if (isRepeat) {
        const isStored = mode !== 'no ttl' && (mode !== 'bypass' || !name)
        assert.equal(isHit(me), isStored, `/me of ${name}: ${me.cacheStatus}`)
      }

      const prices = await get('/prices')
      assert.equal(prices.body.includes('for members'), name !== null)
      if (isRepeat) assert.equal(isHit(prices), name !== null, `${name}: ${prices.cacheStatus}`)

      const shops = await get('/shops')
      assert.equal(JSON.parse(shops.body).length, 100)
      assert.equal(isHit(shops), isRepeat || get !== people[0].get, shops.cacheStatus)
    }
  }
}

test('frameworks', { timeout: 600_000 }, async t => {
  const browser = await launchChromium(t)
  const newProfile = async () => (await browser.createBrowserContext()).newPage()
  const pages = await Promise.all(Array.from({ length: 5 }, newProfile))
  const otherSite = await listen(t, createServer((_, response) => response.end('A front end')))

  for (const [framework, start] of Object.entries(FRAMEWORKS)) {
    const origin = await start(t)

    for (const [mode, keys] of Object.entries(MODES)) {
      for (const agent of ['curl', 'Chromium']) {
        await t.test(`${framework}, ${mode}, ${agent}`, async t => {
          const api = await startSeawall(t, origin, routes(keys))
          // Only the Express app allows other sites, so only there do the scripts cross origins.
          const site = framework === 'Express' ? otherSite : `${api}/no-such-page`
          let tabs = 0
          const client = (/** @type {string[]} */ ...flags) =>
            agent === 'curl' ? curl(t, ...flags) : tab(pages[tabs++], site)
          const people = [
            await person(await client('--compressed'), api, 'user-one'),
            await person(await client(), api, 'user-two'),
            await person(await client('--http2-prior-knowledge'), api, 'user-three', 'token'),
            await person(await client('--http2'), api, 'user-four', 'token'),
            await person(await client('--compressed'), api, null)
          ]
          await takeTurns(people, mode)
        })
      }
    }

    if (framework !== 'Django') continue
    await t.test("Django's browsable page reaches no JSON client and no other user", async t => {
      const api = await startSeawall(t, origin, routes(MODES['per-user']))
      const [user, visitor] = [curl(t), curl(t)]
      await person(user, api, 'user-one')
      const html = { headers: { accept: 'text/html,*/*;q=0.8' } }
      for (const path of ['/me', '/shops', '/prices']) {
        assert.match((await user(api + path, html)).body, /<html/)
        assert.doesNotMatch((await visitor(api + path, html)).body, /user-one|for members/)
        assert.doesNotMatch((await user(api + path)).body, /<html/)
      }
    })
  }
})
