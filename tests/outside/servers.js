// Starts Seawall and its peers on free loopback ports, and stops them when their test ends.

import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createInterface } from 'node:readline'

/** @typedef {import('node:test').TestContext} Test */

/** @param {Test} test */
export function scratchFolder (test) {
  const folder = mkdtempSync(join(tmpdir(), 'seawall-'))
  test.after(() => rmSync(folder, { recursive: true }))
  return folder
}

/**
 * Runs a server, and returns the port that its log names.
 * @param {Test} test
 * @param {string[]} command
 * @param {RegExp} announcement
 * @param {Record<string, string>} env
 * @returns {Promise<number>}
 */
export function startProcess (test, [program, ...args], announcement, env = {}) {
  const child = spawn(program, args, {
    env: { ...process.env, ...env },
    stdio: ['ignore', 'ignore', 'pipe']
  })
  test.after(() => child.kill('SIGINT'))
  let log = ''
  return new Promise((resolve, reject) => {
    child.on('error', reject).on('close', () => reject(new Error(`${program} ended:\n${log}`)))
    createInterface(child.stderr).on('line', line => {
      log += `${line}\n`
      const port = announcement.exec(line)?.[1]
      if (port) resolve(Number(port))
    })
  })
}

/**
 * Returns Seawall's URL. `toml` starts inside the [origin] table.
 * @param {Test} test
 * @param {string} origin
 * @param {Record<string, string>} env
 */
export async function startSeawall (test, origin, toml = '', env = {}) {
  const file = join(scratchFolder(test), 'seawall.toml')
  const ports = 'server.listen = "127.0.0.1:0"\nadmin.listen = "127.0.0.1:0"'
  writeFileSync(file, `${ports}\n[origin]\nurl = "${origin}"\n${toml}`)
  const command = [process.env.SEAWALL_BIN ?? 'seawall', 'run', '--config', file]
  const port = await startProcess(test, command, /listening.*public\W+[\d.]+:(\d+)/, env)
  return `http://127.0.0.1:${port}`
}

/**
 * Returns Redis's URL. Redis takes port 0 for no port at all, so a free one is found first.
 * @param {Test} test
 */
export async function startRedis (test) {
  const probe = createServer().listen(0, '127.0.0.1')
  await once(probe, 'listening')
  const { port } = /** @type {import('node:net').AddressInfo} */ (probe.address())
  await once(probe.close(), 'close')
  const redis = `exec redis-server --bind 127.0.0.1 --port ${port} --save '' >&2`
  await startProcess(test, ['sh', '-c', redis], /port=(\d+)/)
  return `redis://127.0.0.1:${port}`
}

/**
 * Returns the server's URL.
 * @param {Test} test
 * @param {import('node:http').Server} server
 */
export async function listen (test, server, host = '127.0.0.1', port = 0) {
  await once(server.listen(port, host), 'listening')
  test.after(() => server.close().closeAllConnections())
  const address = /** @type {import('node:net').AddressInfo} */ (server.address())
  return `http://${host}:${address.port}`
}
