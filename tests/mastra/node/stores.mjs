// Opens Mastra's own storage adapter for a libSQL file, a PostgreSQL URL or a MongoDB URL.
export async function openStore({ url, schema, vNext = false, retention }) {
  const common = { id: "django-retention", retention };
  let store;
  if (url.startsWith("postgres")) {
    const { PostgresStore, PostgresStoreVNext } = await import("@mastra/pg");
    const config = { ...common, connectionString: url, schemaName: schema };
    store = vNext
      ? new PostgresStoreVNext({ ...config, observability: { connectionString: url } })
      : new PostgresStore(config);
  } else if (url.startsWith("mongodb")) {
    const { MongoDBStore } = await import("@mastra/mongodb");
    store = new MongoDBStore({ ...common, uri: url, dbName: new URL(url).pathname.slice(1) });
  } else {
    const { LibSQLStore } = await import("@mastra/libsql");
    store = new LibSQLStore({ ...common, url: url.startsWith("file:") ? url : `file:${url}` });
  }
  await store.init();
  return store;
}
