# Model-written sentences that scoring without a model uses beside those of descriptions.yaml, under the same
# class names. Each action is set in every place: "a cctv image of ACTION PLACE".
places:
  - in a shop
  - on a street
  - in a car park
  - in an office
  - in a corridor
  - in a living room
  - at a road junction
  - at a building entrance
  - at a petrol station
  - in a restaurant
  - in a warehouse
  - outside a house at night
  - in a supermarket
  - on a highway
  - in a bedroom
  - at a station
  - in a bank
  - in a yard
  - in a bar
  - in a garage
  - in a lobby
  - on a street at night
  - in a lift
  - in a park
actions:
  normal:
    - people walking
    - people standing and talking
    - a person sitting
    - nobody
    - people working
    - a crowd going about its day
    - a person carrying a bag
    - a person using a phone
    - people waiting in a queue
    - a person opening a door
    - vehicles passing by
    - parked vehicles
    - a customer being served
    - a person cleaning
    - a person bending to pick something up
    - a person standing alone
    - people eating and drinking
    - a person riding a bicycle or a scooter
    - a person getting into a car
    - children playing
    - a person resting
    - people looking at goods
    - a delivery being made
    - bright lights and shadows
  abuse:
    - a person mistreating a helpless victim
    - a person beating a child or an animal
  arrest:
    - police arresting a suspect
    - officers holding a person down
  arson:
    - a person starting a fire
    - a person pouring fuel and lighting it
  assault:
    - a person attacking someone
    - a victim being beaten
  burglary:
    - a burglar breaking in
    - a masked intruder searching for valuables
  explosion:
    - an explosion
    - a blast with smoke and debris
  fall:
    - a person falling down
    - a person lying collapsed on the floor
    - a person lying on the floor
    - an unconscious person sprawled on the floor
    - a person lying face down on the ground
  fighting:
    - people fighting
    - people punching and kicking each other
  fire:
    - a fire burning
    - flames and smoke
    - a small fire
    - something burning with a small flame
  road accident:
    - a car crash
    - a vehicle running someone over
  riot:
    - a riot
    - a violent mob throwing things
  robbery:
    - an armed robbery
    - a robber threatening someone with a weapon
  shooting:
    - a person shooting a gun
    - a gunman firing at someone
  shoplifting:
    - a shoplifter stealing goods
    - a person hiding merchandise in their clothes
  stealing:
    - a thief stealing something
    - a thief stealing a vehicle
  vandalism:
    - a vandal smashing things
    - a person damaging property
more_descriptions:
  normal:
    - a cctv image of busy traffic
    - a cctv image of cars and motorcycles driving along
    - a cctv image of vehicles stopping and waiting
    - a cctv image of headlights and glare
    - a cctv image of people hurrying past
    - a cctv image of friends greeting each other
    - a cctv image of a group of people gathered together
    - a cctv image of people moving about
    - a cctv image of a blurry low quality view
    - a cctv image of a dark grainy view
  fall:
    - a cctv image of a person lying on the floor
    - a cctv image of an unconscious person sprawled on the floor
    - a cctv image of a person lying face down on the ground
  fire:
    - a cctv image of a small fire
    - a cctv image of something burning with a small flame
# Classes that one still picture shows plainly. Asking for other classes too lowers their scores less.
plain: [fall, fire]
