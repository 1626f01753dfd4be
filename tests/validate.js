// Prints the Khronos validator's errors for a GLB on standard input, as JSON.
const validator = require("gltf-validator");
const glb = new Uint8Array(require("fs").readFileSync(0));
validator.validateBytes(glb, { maxIssues: 0 }).then((report) => {
  console.log(JSON.stringify(report.issues.messages.filter((message) => message.severity === 0)));
});
