// An Express API with sessions, tokens, compression and CORS. It sets no cache header of its own.

import { randomUUID } from 'node:crypto'
import compression from 'compression'
import cors from 'cors'
import express from 'express'
import session from 'express-session'

export function expressApp () {
  /** @type {Map<string | undefined, string>} */
  const logins = new Map()
  /** @param {express.Request} request */
  const userOf = request =>
    logins.get(request.get('authorization')) ?? logins.get(request.sessionID)

  const app = express()
  app.use(compression(), cors({ origin: true, credentials: true }), express.json())
  app.use(session({ secret: randomUUID(), resave: false, saveUninitialized: false }))

  app.post('/login', (request, response) => {
    Object.assign(request.session, { since: Date.now() })
    logins.set(request.sessionID, request.body.name)
    response.json({})
  })
  app.post('/token', (request, response) => {
    const authorization = `Bearer ${randomUUID()}`
    logins.set(authorization, request.body.name)
    response.json({ authorization })
  })
  app.get('/shops', (_, response) => {
    response.json(Array.from({ length: 100 }, (_, id) => ({ id, name: `Shop ${id}` })))
  })
  app.get('/me', (request, response) => {
    response.json({ id: userOf(request) })
  })
  app.get('/prices', (request, response) => {
    if (userOf(request)) response.json({ price: 'for members' })
    else response.sendStatus(401)
  })
  return app
}
