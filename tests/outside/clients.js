// Two real clients behind one interface: curl with a cookie jar, and a Chromium profile.

import { execFile, execFileSync } from 'node:child_process'
import { join } from 'node:path'
import { promisify } from 'node:util'
import puppeteer from 'puppeteer-core'
import { scratchFolder } from './servers.js'

/**
 * @typedef {import('node:test').TestContext} Test
 * @typedef {{ status: number, body: string, cacheStatus: string }} Answer
 * @typedef {{ method?: string, headers?: Record<string, string>, body?: string }} Options
 * @typedef {(url: string, options?: Options) => Promise<Answer>} Client
 */

/**
 * @param {Test} test
 * @param {string[]} flags
 * @returns {Client}
 */
export function curl (test, ...flags) {
  const jar = join(scratchFolder(test), 'cookies')
  return async (url, { method = 'GET', headers = {}, body } = {}) => {
    const { stdout, stderr } = await promisify(execFile)('curl', [
      ...['--silent', '--max-time', '30', '--noproxy', '*', '--request', method, ...flags],
      ...['--cookie', jar, '--cookie-jar', jar],
      ...['--write-out', '%{stderr}%{response_code}|%header{cache-status}'],
      ...Object.entries(headers).flatMap(([name, value]) => ['--header', `${name}: ${value}`]),
      ...(body === undefined ? [] : ['--data-binary', body]),
      url
    ])
    const [status, cacheStatus] = stderr.split('|')
    return { status: Number(status), body: stdout, cacheStatus }
  }
}

/** @param {Test} test */
export async function launchChromium (test) {
  const browser = await puppeteer.launch({
    executablePath: execFileSync('which', ['chromium'], { encoding: 'utf8' }).trim(),
    args: [
      '--no-proxy-server',
      '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
      // Chromium's sandbox refuses to run as root, as in a container.
      ...(process.getuid?.() === 0 ? ['--no-sandbox'] : [])
    ]
  })
  test.after(() => browser.close())
  return browser
}

/**
 * Logs the page's profile out and opens `site`, whose script then makes the requests.
 * @param {import('puppeteer-core').Page} page
 * @param {string} site
 * @returns {Promise<Client>}
 */
export async function tab (page, site) {
  const profile = page.browserContext()
  await profile.deleteCookie(...await profile.cookies())
  await page.goto(site)
  return async (url, options = {}) => {
    // A script on another site can't read Cache-Status, but the browser's tools can.
    const [response, body] = await Promise.all([
      page.waitForResponse(it => it.url() === url && it.request().method() !== 'OPTIONS'),
      page.evaluate(
        async (url, options) => (await fetch(url, { ...options, credentials: 'include' })).text(),
        url,
        options
      )
    ])
    return { status: response.status(), body, cacheStatus: response.headers()['cache-status'] }
  }
}
