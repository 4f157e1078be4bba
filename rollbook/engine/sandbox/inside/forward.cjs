// Joins a loopback port to each Unix socket that is named, and prints the ports. It ends if a socket is dead.
const net = require("net");
const [address, port, ...paths] = process.argv.slice(2);

function listen(path) {
  const server = net.createServer({ allowHalfOpen: true }, (near) => {
    const far = net.connect({ path, allowHalfOpen: true });
    near.setNoDelay();
    near.on("error", () => far.destroy());
    far.on("error", (error) => {
      if (error.syscall === "connect") {
        console.error(`cannot reach ${path}: ${error.code}`);
        process.exit(1);
      }
      near.resume().end();
    });
    near.pipe(far).pipe(near);
  });
  return new Promise((resolve) => server.listen(Number(port), address, 1024, () => resolve(server.address().port)));
}

Promise.all(paths.map(listen)).then((ports) => console.log(ports.join(" ")));
