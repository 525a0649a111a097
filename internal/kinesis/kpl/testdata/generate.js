// Writes aggregates.json: aggregates made by AWS's own library, each with the
// records that went in. To run it, from this directory:
//
//   npm install --no-save --prefix . aws-kinesis-agg@4.2.8
//   node generate.js && rm -r node_modules
'use strict';
const assert = require('assert');
const fs = require('fs');
const path = require('path');
const { RecordAggregator } = require('aws-kinesis-agg');

assert.strictEqual(require('aws-kinesis-agg/package.json').version, '4.2.8');

const record = (partitionKey, data, explicitHashKey) => ({ partitionKey, data: Buffer.from(data), explicitHashKey });
const range = (n) => Array.from({ length: n }, (_, i) => i);

const cases = {
  'one record': [record('only', 'hello')],
  'repeated keys': [record('a', 'first'), record('b', 'second'), record('a', 'third')],
  'explicit hash keys': [
    record('a', 'lowest', '0'),
    record('b', 'none'),
    record('c', 'highest', '340282366920938463463374607431768211455'),
  ],
  'empty and binary data, Unicode keys': [record('ключ', ''), record('鍵🔑', range(256))],
  'two-byte key indexes': range(130).map((i) => record(`k${i}`, [i])),
};

const fixtures = Object.entries(cases).map(([name, records]) => {
  const aggregator = new RecordAggregator();
  records.forEach((r) => aggregator.addUserRecord(r));
  return JSON.stringify({
    name,
    aggregate: aggregator.build().data.toString('base64'),
    records: records.map((r) => ({ key: r.partitionKey, data: r.data.toString('base64') })),
  });
});
fs.writeFileSync(path.join(__dirname, 'aggregates.json'), `[\n${fixtures.join(',\n')}\n]\n`);
