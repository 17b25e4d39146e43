family: windows
dataset: demo
train: {epochs: 4, batch_size: 32, lr: 0.05}
validation: {objective: cider + count, metrics: [cider, f1]}
