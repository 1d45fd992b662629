# Each recipe lists how it differs from its `base`, or else from the defaults in data/store/spec.py.
# docs/recipes.md says where each value comes from and what has been checked.

clip:
  weights_sha256: 4b8699299b1e8997753c64b052ba32031449d5d853f55a039148560ee02b820f

# The default. Three squares cover a frame of up to 2.5:1 with a quarter of each shared with its neighbour.
clip-whole:
  base: clip
  stride_seconds: 0.5
  crops: 3
  max_aspect: 2.5
  motion: true

c3d-snippets:
  encoder: c3d
  pretrained: c3d-davidea
  clip_frames: 16
  colour: bgr
  resize: opencv-bilinear
  frame_size: [171, 128]
  crop_size: 112
  centring: floor
  pixel_max: 255
  mean: [90.25, 97.66, 101.41]
  std: [1, 1, 1]

c3d:
  base: c3d-snippets
  segments: 32

i3d:
  encoder: i3d-r50
  pretrained: i3d-r50
  clip_frames: 16
  resize: bilinear
  short_side: 256
  mean: [0.45, 0.45, 0.45]
  std: [0.225, 0.225, 0.225]

i3d-8x8:
  base: i3d
  clip_frames: 8
  frame_step: 8
  stride_frames: 64

vadclip:
  base: clip
  tail: drop
  resize: opencv-bilinear
  short_side: 256
  centring: floor
  crops: 10

sultani:
  base: c3d-snippets
  encoder: c3d-caffe
  tail: drop
  pooling: sultani

tacnet:
  encoder: c3d
  pretrained: c3d-davidea
  clip_frames: 16
  segments: 32
  tail: black
  frame_size: [112, 112]
  crop_size: 112
  pixel_max: 255
  mean: [0, 0, 0]
  std: [1, 1, 1]
  subtract_mean_clip: true

rtfm:
  encoder: i3d-resnet
  pretrained: i3d-resnet-nonlocal
  clip_frames: 16
  tail: loop
  resize: bilinear-antialias
  short_side: 256
  crops: 10
  crop_order: torchvision
  pixel_max: 255
  mean: [114.75, 114.75, 114.75]
  std: [57.375, 57.375, 57.375]

xd:
  encoder: i3d-inception
  pretrained: i3d-inception-piergiaj
  clip_frames: 16
  tail: drop-unfollowed
  resize: opencv-bilinear
  short_side: 256
  centring: floor
  crops: 5
  mean: [0.5, 0.5, 0.5]
  std: [0.5, 0.5, 0.5]
