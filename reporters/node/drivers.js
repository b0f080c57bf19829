// Patches pg, mysql2 and DataLoader as they are loaded, wherever they are installed.
'use strict'
const Module = require('node:module')
const { bind, context, incomplete, record } = require('./report')
const { checkMysqlTransaction, checkPgTransaction } = require('./transactions')

/**
 * Replaces a method that the prototype itself defines.
 * @param {any} prototype
 * @param {string} name
 * @param {(self: any, args: any[], call: (args: any[]) => any) => any} replacement
 */
function around (prototype, name, replacement) {
  if (!prototype || !Object.hasOwn(prototype, name)) return
  const original = prototype[name]
  prototype[name] = /** @param {any[]} args */ function (...args) {
    return replacement(this, args, passed => original.apply(this, passed))
  }
}

/**
 * A socket keeps the context in which it was opened, and a pool calls a waiter back in the context
 * of whoever released a connection. So connect in no context, and bind the callback to the caller's.
 * @param {any} prototype
 * @param {string} name
 */
function connectOutside (prototype, name) {
  around(prototype, name, (_self, args, call) => context.run(undefined, call, args.map(bind)))
}

/** @type {WeakMap<object, unknown>} The one request that has used a loader, or 'several'. */
const loaderUsers = new WeakMap()

/** @type {[RegExp, (prototype: any) => void][]} */
const PATCHES = [
  [/\/pg\/lib\/(native\/)?client\.js$/, client => {
    connectOutside(client, 'connect')
    around(client, 'query', (self, args, call) => {
      const query = typeof args[0] === 'string' ? { text: args[0] } : args[0]?.cursor ?? args[0]
      // As in pg, values beside a statement replace its own, unless it is a cursor or the like.
      const beside = args[1] && typeof args[1] !== 'function' && !query?.submit
      record(self, query?.text, beside ? args[1] : query?.values)
      checkPgTransaction(self)
      return call(args.map(bind))
    })
  }],
  [/\/pg-pool\/index\.js$/, pool => connectOutside(pool, 'connect')],
  [/\/mysql2\/lib\/(base\/)?connection\.js$/, connection => {
    connectOutside(connection, 'connect')
    around(connection, 'addCommand', (self, args, call) => {
      const command = args[0]
      // A Query's text already has its values. An Execute sends them apart, and an array as JSON.
      if (command.constructor.name === 'Query') record(self.config, command.sql, [])
      if (command.constructor.name === 'Execute') {
        const values = Array.isArray(command.parameters) ? command.parameters : []
        const params = values.map((/** @type {unknown} */ value) => Array.isArray(value) ? {} : value)
        record(self.config, command.statement?.query ?? command.sql, params)
      }
      if (['Query', 'Execute'].includes(command.constructor.name)) checkMysqlTransaction(self, command)
      command.onResult &&= bind(command.onResult)
      command.emit = bind(command.emit)
      return call(args)
    })
  }],
  [/\/mysql2\/lib\/(base\/)?pool\.js$/, pool => connectOutside(pool, 'getConnection')],
  // A loader that requests share answers one from another's batch, or from its memory.
  [/\/dataloader\/index\.js$/, loader => around(loader, 'load', (self, args, call) => {
    const user = context.getStore()
    const shared = loaderUsers.has(self) && loaderUsers.get(self) !== user
    loaderUsers.set(self, shared ? 'several' : user)
    if (shared) incomplete('cache')
    return call(args)
  })]
]

/** @param {NodeJS.Module | undefined} loaded */
function patch (loaded) {
  const file = loaded?.filename?.replaceAll('\\', '/') ?? ''
  for (const [pattern, apply] of PATCHES) {
    if (pattern.test(file)) apply(loaded?.exports?.prototype)
  }
}

function watchDrivers () {
  Object.values(require.cache).forEach(patch)
  around(Module.prototype, 'load', (self, args, call) => {
    const result = call(args)
    patch(self)
    return result
  })
}

module.exports = { watchDrivers }
