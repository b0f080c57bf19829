// Makes a report incomplete if it reads in a transaction that may be older than its request.
'use strict'
const { context, incomplete } = require('./report')

const MYSQL_IN_TRANSACTION = 1
const MYSQL_AUTOCOMMIT = 2

/** @type {WeakMap<object, unknown>} The last report to use a connection outside a transaction. */
const beganIn = new WeakMap()
/** @type {WeakMap<object, any>} The server's last status, which older drivers don't keep. */
const statuses = new WeakMap()

/**
 * @param {object} connection
 * @param {boolean} inTransaction
 */
function check (connection, inTransaction) {
  const report = context.getStore()
  if (!inTransaction || !beganIn.has(connection)) beganIn.set(connection, report)
  else if (!report?.running || beganIn.get(connection) !== report) incomplete()
}

/** @param {any} client One that is about to send a statement. */
function checkPgTransaction (client) {
  if (!beganIn.has(client)) {
    // This must run before pg's own listener, whose callback may send the next statement.
    client.connection?.prependListener('readyForQuery', (/** @type {any} */ message) => statuses.set(client, message?.status))
  }
  const status = client.native?.getTransactionStatus?.() ?? statuses.get(client)
  check(client, status === 'T' || status === 'E')
}

/**
 * With autocommit off, any statement may have begun a transaction, so one counts as open.
 * @param {any} connection
 * @param {import('node:events')} command The statement that it is about to send.
 */
function checkMysqlTransaction (connection, command) {
  command.on('result', result => {
    if (result?.constructor?.name === 'ResultSetHeader') statuses.set(connection, result.serverStatus)
  })
  const status = connection.serverStatus ?? statuses.get(connection) ?? connection._handshakePacket?.statusFlags
  check(connection, (status & (MYSQL_IN_TRANSACTION | MYSQL_AUTOCOMMIT)) !== MYSQL_AUTOCOMMIT)
}

module.exports = { checkMysqlTransaction, checkPgTransaction }
