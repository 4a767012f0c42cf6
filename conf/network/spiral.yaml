name: spiral
