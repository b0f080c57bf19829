// One request's statements, and the header that carries them.
'use strict'
const { AsyncLocalStorage } = require('node:async_hooks')
const { deflateSync } = require('node:zlib')

/** @typedef {'cache' | 'databases' | 'stream' | 'size' | 'other'} Reason */

const MOST_STATEMENTS = 1000
const LIMIT = Number(process.env.SEAWALL_REPORT_LIMIT) || 3072
const FOLLOWED = process.env.SEAWALL_REPORT_DATABASE
const READING_VERB = /^(?:[\s(]|--.*\r?\n|\/\*(?:[^*]|\*(?!\/))*\*\/)*(select|with|explain|show|describe|set|begin|start|commit|rollback|savepoint|release)\b/i
const WRITING_WORD = /\b(?:insert|update|delete|merge)\b/i

/** @type {AsyncLocalStorage<Report | undefined>} */
const context = new AsyncLocalStorage()
/** @type {Set<Report>} */
const open = new Set()
/** @type {Set<string>} */
const databases = new Set()

/** Every request has one, so that its statements are told apart from those of no request. */
class Report {
  running = true
  wrote = false
  /** @type {string | undefined} */
  database
  /** @type {Reason | undefined} */
  reason
  /** @type {Set<string>} Each statement as JSON. */
  statements = new Set()

  /**
   * @param {boolean} wanted
   * @param {string | undefined} id
   */
  constructor (wanted, id) {
    this.wanted = wanted
    this.id = id
    if (wanted) open.add(this)
  }

  close () {
    this.running = false
    open.delete(this)
  }

  header () {
    const { id, database } = this
    if (!this.reason) {
      const fields = JSON.stringify({ v: 1, id, complete: true, database }).slice(1, -1)
      const value = encode(`{${fields},"statements":[${[...this.statements]}]}`)
      if (value.length <= LIMIT) return value
    }
    const wrote = this.wrote || undefined
    return encode(JSON.stringify({ v: 1, id, complete: false, reason: this.reason ?? 'size', wrote, statements: [] }))
  }
}

/** @param {string} json */
const encode = json => deflateSync(json).toString('base64')

/** The reports that the calling code may be working for. */
function concerned () {
  const report = context.getStore()
  if (report?.running) return report.wanted ? [report] : []
  // A callback that a library queued runs in no request's context, or in a finished one's.
  // It may be working for any request, and a statement too many costs only a hit.
  return [...open]
}

/**
 * Keeps the current answer from being stored: it depends on something other than SQL.
 * @param {Reason} reason
 */
function incomplete (reason = 'other') {
  for (const report of concerned()) report.reason ??= reason
}

/**
 * @param {{host?: string, port?: number, socketPath?: string, database?: string}} server
 * @param {unknown} sql
 * @param {unknown} params
 */
function record ({ host, port, socketPath, database }, sql, params) {
  databases.add(`${socketPath ?? host}:${port}/${database}`)
  const reports = concerned()
  if (reports.length === 0) return
  const writes = mayWrite(sql)
  for (const report of reports) {
    report.wrote ||= writes
    if (database && !FOLLOWED) report.database = database
  }
  if (FOLLOWED ? database !== FOLLOWED : databases.size > 1) return incomplete('databases')
  params ??= []
  if (typeof sql !== 'string' || !Array.isArray(params)) return incomplete()
  const statement = JSON.stringify({ sql, params: params.map(spell) })
  for (const report of reports) {
    if (report.statements.size < MOST_STATEMENTS) report.statements.add(statement)
    else report.reason ??= 'size'
  }
}

/**
 * Goes by the leading verb, and looks further only where a write can follow it.
 * @param {unknown} sql
 */
function mayWrite (sql) {
  if (typeof sql !== 'string') return true
  const verb = READING_VERB.exec(sql)?.[1].toLowerCase()
  if (!verb) return true
  return (verb === 'with' || verb === 'explain' || sql.includes(';')) && WRITING_WORD.test(sql)
}

/**
 * `{}` stands for a constant that can't be spelt as the database receives it.
 * @param {unknown} value
 * @returns {unknown}
 */
function spell (value) {
  if (value === undefined || value === null) return null
  if (typeof value === 'string' || typeof value === 'boolean') return value
  if (typeof value === 'bigint') return String(value)
  if (typeof value === 'number') return Math.abs(value) <= Number.MAX_SAFE_INTEGER ? value : {}
  if (Array.isArray(value)) {
    const items = value.map(item => Array.isArray(item) ? {} : spell(item))
    if (items.every(item => item === null || typeof item !== 'object')) return items
  }
  return {}
}

/**
 * Makes a callback run in the present request's context, whoever calls it. Other values pass.
 * @template T
 * @param {T} callback
 * @returns {T}
 */
function bind (callback) {
  if (typeof callback !== 'function') return callback
  const report = context.getStore()
  /** @type {any} */
  const bound = /** @this {unknown} @param {unknown[]} args */ function (...args) {
    return context.run(report, () => callback.apply(this, args))
  }
  return bound
}

module.exports = { Report, bind, context, incomplete, record }
