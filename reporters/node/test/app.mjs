// The application that reporters/tests asks, on the driver that DRIVER names.
import { randomBytes } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'
import DataLoader from 'dataloader'
import express from 'express'
import mysql from 'mysql2'
import pg from 'pg'
import Cursor from 'pg-cursor'
import { incomplete } from '../index.js'

/** @typedef {(error: unknown, rows?: any) => void} Done */
/** @typedef {(sql: string, values: any[], done: Done) => void} Query */

const server = { host: '127.0.0.1', port: Number(process.env.DATABASE_PORT), user: 'postgres' }
/** @param {string} sql */
const numbered = (sql, count = 0) => sql.replaceAll('?', () => `$${++count}`)
/** @type {(rows: Promise<unknown>, done: Done) => void} */
const settle = (rows, done) => { rows.then(found => done(null, found), done) }

/** @type {Record<string, (database: string) => Promise<Query>>} Each has a pool of two. */
const DRIVERS = {
  'pg-callback': async database => {
    const pool = new pg.Pool({ ...server, database, max: 2 })
    return (sql, values, done) => pool.query(numbered(sql), values, (error, result) => done(error, result?.rows))
  },
  'pg-promise': async database => {
    const pool = new pg.Pool({ ...server, database, max: 2 })
    return (sql, values, done) => settle(pool.query({ text: numbered(sql), values }).then(result => result.rows), done)
  },
  'pg-knex': async database => {
    const { default: { knex } } = await import('knex')
    const db = knex({ client: 'pg', connection: { ...server, database }, pool: { min: 2, max: 2 } })
    return (sql, values, done) => settle(db.raw(sql, values).then(result => result.rows), done)
  },
  'mysql-callback': async database => {
    const pool = mysql.createPool({ ...server, database, connectionLimit: 2 })
    return (sql, values, done) => { pool.query(sql, values, done) }
  },
  'mysql-execute': async database => {
    const pool = mysql.createPool({ ...server, database, connectionLimit: 2 }).promise()
    return (sql, values, done) => settle(pool.execute(sql, values).then(([rows]) => rows), done)
  },
  'mysql-sequelize': async database => {
    const { Sequelize, QueryTypes } = await import('sequelize')
    const db = new Sequelize({ ...server, username: server.user, database, dialect: 'mysql', logging: false, pool: { max: 2 } })
    return (sql, replacements, done) => settle(db.query(sql, { replacements, type: QueryTypes.SELECT }), done)
  }
}
const connect = DRIVERS[process.env.DRIVER ?? '']
const shop = await connect('shop')
const BY_ID = 'select name from items where id = ?'

/**
 * Each statement is sent from the last one's callback, where a lost context shows.
 * @param {number[]} ids
 * @param {(names: string) => void} done
 * @param {string[]} found
 */
function names ([id, ...rest], done, found = []) {
  if (id === undefined) return done(found.join())
  shop(BY_ID, [id], (_, rows) => names(rest, done, [...found, rows[0].name]))
}
/** @type {(id: number) => Promise<string>} */
const name = id => new Promise(resolve => names([id], resolve))
const loader = () => new DataLoader((/** @type {readonly number[]} */ ids) => Promise.all(ids.map(name)))
const sharedLoader = loader()

/** @type {(() => void)[]} Jobs that a timer runs, in no request's context. */
const queue = []
setInterval(() => queue.shift()?.(), 20)

/** @param {(client: pg.Client) => Promise<unknown>} work */
async function withClient (work) {
  const client = new pg.Client({ ...server, database: 'shop' })
  await client.connect()
  await work(client)
  await client.end()
  return 'done'
}

/** @type {Record<string, string>} */
const STEPS = {
  begin: 'begin',
  rollback: 'rollback',
  'autocommit-off': 'set autocommit = 0',
  'autocommit-on': 'set autocommit = 1',
  read: 'select name from items where id = 4'
}
/** @type {Promise<Query> | undefined} Used by one request at a time, so it has one connection. */
let stepPool

express()
  .get('/steps/:steps', async (req, res) => {
    const query = await (stepPool ??= connect('shop'))
    for (const step of req.params.steps.split(',')) await promisify(query)(STEPS[step], [])
    res.send('item 1')
  })
  .get('/run/:sql', (req, res) => {
    incomplete()
    shop(Buffer.from(req.params.sql, 'hex').toString(), [], () => res.send('item 1'))
  })
  .get('/items/:ids', (req, res) => names(req.params.ids.split(',').map(Number), found => res.send(found)))
  .get('/twenty', (_, res) => names(Array.from({ length: 20 }, (_, i) => i + 1), found => res.send(found)))
  .get('/headers', (req, res) => res.json([req.headers, req.headersDistinct, req.rawHeaders]))
  .get('/detached', (_, res) => queue.push(() => names([9], found => res.send(found))))
  .get('/failed', (_, res) => shop('select name from no_items', [], error => res.send(error && 'caught')))
  .get('/large', (_, res) => shop(`${BY_ID} and name <> ?`, [1, randomBytes(4000).toString('hex')], () => res.send('item 1')))
  .get('/second', async (_, res) => (await connect('other'))(BY_ID, [1], () => res.send('item 1')))
  .get('/expanded', (_, res) => shop('select ?? from items where id in (?)', ['name', [1, 2]], () => res.end()))
  .get('/own-loader', async (_, res) => res.send(await loader().load(6)))
  .get('/shared-loader', async (_, res) => res.send(await sharedLoader.load(6)))
  .get('/head-first', async (_, res) => res.writeHead(200).end(await sleep(10).then(() => name(12))))
  .get('/cursor', async (_, res) => res.send(await withClient(client => client.query(new Cursor(numbered(BY_ID), [11])).read(5))))
  .get('/values', (_, res) => {
    const values = [undefined, true, 1.5, 2n ** 53n + 1n, 2 ** 60, new Date(), Buffer.from('x'), [1, null], [[1]]]
    shop(`select ${values.map(() => '?::text')} from items`, values, () => res.end())
  })
  .get('/stream', async (_, res) => {
    res.flushHeaders()
    res.end(await name(1))
  })
  .get('/declared', (_, res) => {
    incomplete()
    res.send('item 1')
  })
  .listen(Number(process.env.PORT), '127.0.0.1')
