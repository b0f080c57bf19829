// Apollo Client and Apollo Server with their automatic persisted queries, through two sidecars.

import assert from 'node:assert/strict'
import { createHash } from 'node:crypto'
import { test } from 'node:test'
import { ApolloClient, HttpLink, InMemoryCache, gql } from '@apollo/client'
import { PersistedQueryLink } from '@apollo/client/link/persisted-queries'
import { ApolloServer } from '@apollo/server'
import { startStandaloneServer } from '@apollo/server/standalone'
import { startRedis, startSeawall } from './servers.js'

const [OPERATIONS, POSTS, USERS] = [2000, 50, 20]
/**
 * Apollo Server marks every answer no-store, which `override_private` sets aside.
 * @param {boolean} asks
 */
const routes = asks => `
[defaults]
ttl = "5m"
override_private = true

[[routes]]
path = "/graphql"
cache_methods = ["GET", "POST"]
credentials = "per-user"
ask_for_documents = ${asks}

[[routes]]
path = "/graphql"
graphql_fields = ["posts"]
credentials = "strip"
tags = ["posts"]

[[routes]]
path = "/graphql"
graphql_fields = ["post"]
credentials = "strip"
tags = ["post:{id}"]

[[routes]]
path = "/graphql"
graphql_fields = ["rename"]
on_write = "own"
invalidates = ["post:{id}", "posts"]
`
const SCHEMA = `
  type Post { id: Int!, title: String! }
  type User { name: String!, edits: Int! }
  type Query { posts: [Post!]!, post(id: Int!): Post!, me: User! }
  type Mutation { rename(id: Int!, title: String!): Post! }
`
const LIST = gql`query List { posts { id title } }`
const POST = gql`query Post($id: Int!) { post(id: $id) { id title } }`
const ME = gql`query Me { me { name edits } }`
const RENAME = gql`mutation Rename($id: Int!, $title: String!) { rename(id: $id, title: $title) { id title } }`

/** @param {string} text */
const sha256 = text => createHash('sha256').update(text).digest('hex')

/** @param {import('node:test').TestContext} t */
async function startBlog (t) {
  const posts = Array.from({ length: POSTS }, (_, id) => ({ __typename: 'Post', id, title: 'New' }))
  const users = Array.from({ length: USERS }, (_, id) => ({ __typename: 'User', name: `${id}`, edits: 0 }))
  /** @typedef {(root: unknown, args: { id: number, title: string }, context: { user: number }) => unknown} Resolver */
  /** @type {Record<string, Record<string, Resolver>>} */
  const resolvers = {
    Query: { posts: () => posts, post: (_, { id }) => posts[id], me: (_, __, { user }) => users[user] },
    Mutation: {
      rename (_, { id, title }, { user }) {
        users[user].edits++
        return Object.assign(posts[id], { title })
      }
    }
  }
  /** @type {ApolloServer<{ user: number }>} */
  const server = new ApolloServer({ typeDefs: SCHEMA, resolvers })
  const { url } = await startStandaloneServer(server, {
    listen: { host: '127.0.0.1', port: 0 },
    context: async ({ req }) => ({ user: Number(req.headers.authorization?.split(' ')[1]) })
  })
  t.after(() => server.stop())
  return { url: new URL(url).origin, posts, users }
}

/**
 * Sends a seeded mix of operations, compares each answer with the origin's data, and counts.
 * @param {Awaited<ReturnType<typeof startBlog>>} blog
 * @param {string[]} servers They take turns.
 * @param {boolean} useGETForHashedQueries
 */
async function browse ({ posts, users }, servers, useGETForHashedQueries, operations = OPERATIONS) {
  const counts = { requests: 0, hits: 0, mutations: 0 }
  /** @type {typeof fetch} */
  const balanced = async (target, options) => {
    const server = servers[counts.requests++ % servers.length]
    const response = await fetch(server + target, options)
    if (/\bhit\b/.test(response.headers.get('cache-status') ?? '')) counts.hits++
    return response
  }
  const clients = users.map(({ name }) => {
    const http = new HttpLink({ fetch: balanced, headers: { authorization: `Bearer ${name}` } })
    const link = new PersistedQueryLink({ sha256, useGETForHashedQueries }).concat(http)
    return new ApolloClient({ link, cache: new InMemoryCache() })
  })
  const fetchPolicy = 'no-cache'
  for (let step = 0; step < operations; step++) {
    const draw = (/** @type {string} */ what, /** @type {number} */ below) =>
      parseInt(sha256(`${what} ${step}`).slice(0, 8), 16) % below
    const [kind, user, id] = [step * 37 % 100, draw('user', USERS), draw('post', POSTS)]
    /** @type {(query: typeof ME, variables?: { id: number }) => Promise<unknown>} */
    const ask = async (query, variables) => (await clients[user].query({ query, variables, fetchPolicy })).data
    if (kind < 3) {
      const title = `Title ${step}`
      await clients[user].mutate({ mutation: RENAME, variables: { id, title }, fetchPolicy })
      assert.equal(posts[id].title, title)
      counts.mutations++
    } else if (kind < 23) assert.deepEqual(await ask(ME), { me: users[user] })
    else if (kind < 43) assert.deepEqual(await ask(LIST), { posts })
    else assert.deepEqual(await ask(POST, { id }), { post: posts[id] })
  }
  assert.equal(users.reduce((sum, { edits }) => sum + edits, 0), counts.mutations)
  users.forEach(user => { user.edits = 0 })
  return counts
}

for (const { name, byGet, isAddedLater } of [
  { name: 'by POST', byGet: false, isAddedLater: false },
  { name: 'by GET', byGet: true, isAddedLater: false },
  { name: 'that the origin knew before Seawall came, with ask_for_documents,', byGet: false, isAddedLater: true }
]) {
  test(`persisted queries ${name} hit, and no answer is wrong`, { timeout: 300_000 }, async t => {
    const blog = await startBlog(t)
    if (isAddedLater) assert.ok((await browse(blog, [blog.url], byGet, 200)).mutations > 0)
    const toml = `[redis]\nurl = "${await startRedis(t)}"\nnamespace = "blog"\n${routes(isAddedLater)}`
    const sidecars = await Promise.all([0, 1].map(() => startSeawall(t, blog.url, toml)))

    const { requests, hits, mutations } = await browse(blog, sidecars, byGet)
    t.diagnostic(`${hits} hits of ${requests} requests, with ${mutations} mutations`)
    assert.ok(hits / requests >= 0.6)
  })
}
