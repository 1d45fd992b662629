# Model-written descriptions of what each class looks like in a single frame. They cover the classes of
# UCF-Crime and XD-Violence. A class is found by its name or an alias, ignoring case, spaces, `_` and `-`.
normal:
  descriptions:
    - a cctv image of people walking calmly
    - a cctv image of people standing and talking
    - a cctv image of people sitting quietly
    - a cctv image of customers shopping and paying at a counter
    - a cctv image of people at work
    - a cctv image of people waiting in a hallway or lobby
    - a cctv image of an empty room
    - a cctv image of a quiet street with pedestrians
    - a cctv image of traffic moving normally on a road
    - a cctv image of parked cars in a car park
    - a cctv image of a quiet building entrance at night
    - a cctv image of an ordinary day where nothing happens
abuse:
  descriptions:
    - a cctv image of a person hitting a helpless person
    - a cctv image of an adult roughly shaking and slapping a child
    - a cctv image of a carer mistreating an elderly person
    - a cctv image of a person kicking and beating an animal
    - a cctv image of a victim cowering while being dragged and struck
arrest:
  descriptions:
    - a cctv image of police officers arresting a suspect
    - a cctv image of police pinning a person to the ground
    - a cctv image of an officer handcuffing a person
    - a cctv image of officers surrounding a person with raised hands
arson:
  descriptions:
    - a cctv image of a person setting something on fire
    - a cctv image of a person pouring petrol from a can and lighting it
    - a cctv image of bright flames spreading over a car at night
    - a cctv image of a doorway on fire as a person runs away
assault:
  aliases: [attack]
  descriptions:
    - a cctv image of a person violently attacking another person
    - a cctv image of an attacker punching a victim to the ground
    - a cctv image of a group kicking a person who lies on the ground
    - a cctv image of a person beating someone with a stick
burglary:
  aliases: [break-in]
  descriptions:
    - a cctv image of a burglar breaking into a building
    - a cctv image of a hooded person forcing a door with a crowbar
    - a cctv image of an intruder climbing through a window
    - a cctv image of masked intruders ransacking a dark room with a torch
explosion:
  aliases: [explosions, blast]
  descriptions:
    - a cctv image of an explosion with a fireball and thick smoke
    - a cctv image of a sudden bright blast with flying debris
    - a cctv image of a cloud of dust and smoke after a bomb goes off
    - a cctv image of a building or vehicle blowing up in flames
fall:
  aliases: [falls, falling]
  descriptions:
    - a cctv image of a person falling to the floor
    - a cctv image of a person slipping and losing their balance
    - a cctv image of a collapsed person lying motionless on the ground
fighting:
  aliases: [fight, fights, violence, brawl]
  descriptions:
    - a cctv image of people fighting
    - a cctv image of two people punching each other
    - a cctv image of people kicking and hitting each other
    - a cctv image of people grappling and wrestling on the ground
    - a cctv image of a violent brawl between several people
    - a cctv image of a person shoving and grabbing another person
    - a cctv image of a person lunging and swinging a fist at someone
    - a cctv image of a scuffle with people knocked down
fire:
  aliases: [flames]
  descriptions:
    - a cctv image of a fire with bright orange flames
    - a cctv image of a burning building with thick smoke
    - a cctv image of flames and smoke filling a room
road accident:
  aliases: [road accidents, car accident, car accidents, traffic accident, car crash, accident, crash]
  descriptions:
    - a cctv image of two cars crashing into each other
    - a cctv image of a vehicle hitting a pedestrian or a motorcycle
    - a cctv image of a car overturning with debris on the road
    - a cctv image of wrecked vehicles after a collision
riot:
  aliases: [riots]
  descriptions:
    - a cctv image of a rioting crowd throwing objects
    - a cctv image of protesters clashing with riot police holding shields
    - a cctv image of a mob running through tear gas and burning barricades
robbery:
  descriptions:
    - a cctv image of an armed robbery
    - a cctv image of a masked robber pointing a gun at a cashier
    - a cctv image of a mugger threatening a person and snatching their bag
    - a cctv image of robbers jumping over a counter and grabbing cash
shooting:
  descriptions:
    - a cctv image of a person firing a gun
    - a cctv image of a gunman aiming a pistol with a muzzle flash
    - a cctv image of people ducking and fleeing from gunfire
    - a cctv image of a person being shot and collapsing
shoplifting:
  descriptions:
    - a cctv image of a shoplifter hiding goods under their clothes
    - a cctv image of a customer secretly slipping an item into a bag
    - a cctv image of a person glancing around and pocketing merchandise
stealing:
  aliases: [theft]
  descriptions:
    - a cctv image of a thief taking something and hurrying away
    - a cctv image of a thief breaking into a parked car
    - a cctv image of a person stealing a motorcycle or a bicycle
vandalism:
  descriptions:
    - a cctv image of a person smashing a window
    - a cctv image of a vandal kicking and damaging a parked car
    - a cctv image of a person spraying graffiti on a wall
    - a cctv image of a person throwing and breaking things
# Model-written, for ShanghaiTech's one class. A plain `anomaly` class must not get these campus scenes.
campus anomaly:
  descriptions:
    - a cctv image of a person riding a bicycle among pedestrians on a walkway
    - a cctv image of a car or a motorbike driving along a footpath
    - a cctv image of a person skateboarding across a campus square
    - a cctv image of people running and chasing each other on a walkway
    - a cctv image of people pushing, fighting or snatching a bag on a campus
    - a cctv image of a person jumping, falling over or throwing a bag in the air
