// Tells Seawall which SQL each answer was made from: node --require seawall-reporter app.js
'use strict'
const { timingSafeEqual } = require('node:crypto')
const http = require('node:http')
const https = require('node:https')
const { watchDrivers } = require('./drivers')
const { Report, bind, context, incomplete } = require('./report')

const KEY = Buffer.from(process.env.SEAWALL_REPORT_KEY ?? '')
const REQUEST_EVENTS = new Set(['request', 'checkContinue', 'checkExpectation'])
/** @type {WeakSet<http.IncomingMessage>} */
const seen = new WeakSet()

/**
 * Removes a header from the request, and returns its value or an empty one.
 * @param {http.IncomingMessage} request
 * @param {string} name
 */
function takeHeader (request, name) {
  const header = request.headers[name]
  if (header === undefined) return ''
  // Node builds these two views on first use, from as many raw headers as it parsed.
  delete request.headers[name]
  delete request.headersDistinct[name]
  request.rawHeaders = request.rawHeaders.filter((_, i, raw) => raw[i - i % 2].toLowerCase() !== name)
  return String(header)
}

/** @param {http.IncomingMessage} request */
function startReport (request) {
  const key = Buffer.from(takeHeader(request, 'seawall-report'), 'latin1')
  const id = takeHeader(request, 'seawall-report-id')
  const wanted = key.length === KEY.length && timingSafeEqual(key, KEY)
  return new Report(wanted, /^[A-Za-z0-9]{1,64}$/.test(id) ? id : undefined)
}

/**
 * Adds the report as the head leaves for the socket. That may be well after `writeHead`, and the
 * application's loggers and caches never see it. Only a head that `end` sends has the whole body.
 * @param {any} response
 * @param {Report} report
 */
function attach (response, report) {
  const { end, _send: send } = response
  let ending = false
  response.end = /** @param {unknown[]} args */ function (...args) {
    ending = true
    return end.apply(this, args)
  }
  response._send = /** @param {unknown[]} args */ function (...args) {
    if (response._header && !response._headerSent) {
      if (!ending) report.reason ??= 'stream'
      response._header = `${response._header.slice(0, -2)}Seawall-Reads: ${report.header()}\r\n\r\n`
    }
    return send.apply(this, args)
  }
}

/** @param {any} server */
function watchRequests (server) {
  const emit = server.emit
  server.emit = /** @param {any[]} args */ function (...args) {
    const [event, request, response] = args
    if (!REQUEST_EVENTS.has(event) || !(request instanceof http.IncomingMessage)) return emit.apply(this, args)
    // A server that emits a request again must not start a second report without the key.
    if (seen.has(request)) return emit.apply(this, args)
    seen.add(request)
    const report = startReport(request)
    if (report.wanted) attach(response, report)
    response.once('close', () => report.close())
    return context.run(report, () => {
      request.emit = bind(request.emit)
      return emit.apply(this, args)
    })
  }
}

if (KEY.length >= 16) {
  watchDrivers()
  watchRequests(http.Server.prototype)
  watchRequests(https.Server.prototype)
}

exports.incomplete = incomplete
