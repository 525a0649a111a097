// Loaded with `node -r` ahead of each server.
'use strict';
const net = require('node:net');

// kinesis-local has no setting for its address and would listen on every interface. Whatever a
// server asks for, it gets a free loopback port, which is reported on standard output.
const { listen } = net.Server.prototype;
net.Server.prototype.listen = function (wanted, ...rest) {
  this.once('listening', () => {
    console.log(`port ${wanted.port ?? wanted} is at ${this.address().port}`);
  });
  const callbacks = rest.filter((argument) => typeof argument === 'function');
  return listen.call(this, { host: '127.0.0.1', port: 0 }, ...callbacks);
};

// dynalite throws when a client hangs up in mid-request, as any cancelled call may. Every other
// exception still ends the server.
process.on('uncaughtException', (error) => {
  if (error?.code !== 'ECONNRESET' && error?.code !== 'EPIPE') throw error;
});

// Standard input is a pipe from the test binary, and closes however that binary ends.
process.stdin.on('close', () => process.exit()).resume();
