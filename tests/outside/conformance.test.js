// Runs http-cache-tests against a configuration with no routes.
// docs/internals/conformance.md has the method.

import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { createRequire } from 'node:module'
import { test } from 'node:test'
import { listen, startSeawall } from './servers.js'

/**
 * @typedef {{ id: string, kind?: string, depends_on?: string[], browser_only?: boolean }} Case
 * @typedef {Record<string, true | [string, string]>} Results
 */

const TARGETS = { required: 150, optimal: 65 }

/** @param {string} file */
const load = file => import(`http-cache-tests/${file}.mjs`)

/** The suite's own server listens on every address, so its handlers get a loopback one here. */
async function suiteServer () {
  const handlers = new Map()
  for (const name of ['config', 'state', 'test']) {
    handlers.set(name, (await load(`server/handle-${name}`)).default)
  }
  return createServer((request, response) => {
    const [, name, ...rest] = (request.url ?? '').split('?')[0].split('/')
    handlers.get(name)(rest, request, response)
  })
}

/**
 * As in the suite's own report, a case fails if one that it depends on does.
 * @param {string} id
 * @param {Case[]} cases
 * @param {Results} results
 * @returns {string | undefined}
 */
function whyFailed (id, cases, results) {
  const needs = cases.find(it => it.id === id)?.depends_on ?? []
  const unmet = needs.find(need => whyFailed(need, cases, results))
  const result = results[id]
  return unmet ? `depends on ${unmet}` : result === true ? undefined : result.join(': ')
}

test('http-cache-tests', { timeout: 600_000 }, async t => {
  // The suite names each request in headers of its own, which would each make a key.
  const toml = '[defaults]\nignore_headers = ["*"]'
  const api = await startSeawall(t, await listen(t, await suiteServer()), toml)
  /** @type {{ tests: Case[] }[]} */
  const groups = (await load('tests/index')).default
  const runner = await load('client/runner')
  const suiteFetch = createRequire(import.meta.resolve('http-cache-tests/cli.mjs'))('node-fetch')
  await runner.runTests(groups, suiteFetch, false, api)

  const cases = groups.flatMap(group => group.tests).filter(it => !it.browser_only)
  const results = runner.getResults()
  const failing = []
  for (const [kind, target] of Object.entries(TARGETS)) {
    const ids = cases.filter(it => (it.kind ?? 'required') === kind).map(it => it.id)
    const failed = ids.filter(id => whyFailed(id, cases, results))
    t.diagnostic(`${kind}: ${ids.length - failed.length} of ${ids.length} pass (target ${target})`)
    for (const id of failed) t.diagnostic(`  ${id}: ${whyFailed(id, cases, results)}`)
    failing.push(...failed)
  }

  const manual = readFileSync('docs/internals/conformance.md', 'utf8')
  const listed = cases.map(it => it.id).filter(id => new RegExp(`^\\|[^|]*\`${id}\``, 'm').test(manual))
  assert.deepEqual(failing.sort(), listed.sort(), 'the manual lists exactly the failures')
})
